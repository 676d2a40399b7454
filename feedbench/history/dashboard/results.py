"""Turn asv's result files into Runs. One that cannot be read is named and skipped."""

import ast
import functools
import itertools
import math
import statistics
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from feedbench.history import launch_log
from feedbench.history.dashboard.readings import reading_of
from feedbench.history.dashboard.records import METRICS, Cell, Machine, Metric, Reading, Run, Setup
from feedbench.history.dashboard.result_files import (
    UNREADABLE,
    Benchmark,
    ResultFile,
    Row,
    cause_of,
    parse,
    parse_benchmarks,
    read_text,
    result_paths,
)
from feedbench.model.units import counted

_Parsed = TypeVar("_Parsed")


def read_runs(folder: Path) -> tuple[list[Run], list[str]]:
    """Every run, and a note of each thing that was left out."""
    notes: list[str] = []
    parsed = []
    for path in result_paths(folder):
        try:
            parsed.append((path, *parse(path)))
        except UNREADABLE as error:
            notes.append(f"{_short(path)} was skipped: {cause_of(error)}.")
    try:
        benchmarks = parse_benchmarks(folder / "benchmarks.json")
    except UNREADABLE as error:
        benchmarks = _newest_benchmarks([rows for _, _, rows in parsed])
        if parsed:
            notes.append(
                f"benchmarks.json was skipped: {cause_of(error)}. "
                "The version of each benchmark that was measured last is shown."
            )
    cells = _Cells(benchmarks)
    runs = [
        _run(
            file,
            rows,
            cells,
            _sidecar(path.with_suffix(".packages"), _parse_packages, notes),
            _sidecar(path.with_suffix(launch_log.SUFFIX), launch_log.parse, notes) or {},
        )
        for path, file, rows in parsed
    ]
    return [run for run in runs if run.readings], notes + cells.notes()


def _short(path: Path) -> str:
    """The page may be published, so it holds no path of this machine."""
    return f"{path.parent.name}/{path.name}"


def _sidecar(path: Path, parse: Callable[[str], _Parsed], notes: list[str]) -> _Parsed | None:
    if not path.exists():
        return None
    try:
        return parse(read_text(path))
    except UNREADABLE as error:
        cause = "it is not UTF-8" if isinstance(error, UnicodeDecodeError) else cause_of(error)
        notes.append(f"{_short(path)} was skipped: {cause}.")
        return None


@functools.lru_cache(maxsize=64)
def _parse_packages(text: str) -> dict[str, str]:
    lines = [line.strip().partition("==") for line in text.splitlines() if line.strip()]
    if not lines or not all(name and version for name, _, version in lines):
        raise ValueError("it is not lines of name==version")
    return {canonicalize_name(name): version for name, _, version in lines}


def _newest_benchmarks(files: list[dict[str, Row]]) -> dict[str, Benchmark]:
    rows = sorted(
        (item for each in files for item in each.items()), key=lambda item: item[1].started_at or 0
    )
    found = {}
    for name, row in dict(rows).items():
        axes = [f"param{number + 1}" for number in range(len(row.params or []))]
        ours = name.rpartition(".")[2] in METRICS and len(axes) == 2
        found[name] = Benchmark(["reader", "gpus"] if ours else axes, version=row.version)
    return found


class _Cells:
    """Names the cells of a row, or counts it as left out."""

    def __init__(self, benchmarks: dict[str, Benchmark]) -> None:
        self._benchmarks = benchmarks
        self._known: dict[tuple[object, ...], list[Cell]] = {}
        self._left_out: Counter[tuple[str, str]] = Counter()
        suites = {name.rpartition(".")[0] for name in benchmarks}
        self._classes = Counter(suite.rpartition(".")[2] for suite in suites)

    def of(self, name: str, row: Row) -> list[Cell]:
        benchmark, params = self._benchmarks.get(name), row.params or []
        if benchmark is None:
            reason = "the suite no longer has the benchmark"
        elif row.version is not None and row.version != benchmark.version:
            reason = f"they are of version {row.version!s:.12}, not {benchmark.version!s:.12}"
        elif len(params) != len(benchmark.param_names):
            reason = "the benchmark has other axes now"
        else:
            key = (name, *map(tuple, params))
            if key not in self._known:
                values = itertools.product(*params)
                self._known[key] = [self._cell(name, benchmark, each) for each in values]
            return self._known[key]
        self._left_out[name.rpartition(".")[0] or name, reason] += 1
        return []

    def notes(self) -> list[str]:
        return [
            f"Left out {counted(count, 'result')} of {suite}: {reason}."
            for (suite, reason), count in self._left_out.items()
        ]

    def _cell(self, name: str, benchmark: Benchmark, values: tuple[str, ...]) -> Cell:
        suite, _, function = name.rpartition(".")
        short = suite.rpartition(".")[2]
        axes = dict(zip(benchmark.param_names, map(_unquoted, values), strict=True))
        count = axes.get("gpus", "")
        gpus = int(axes.pop("gpus")) if count.isdecimal() and len(count) < 9 else None
        parts = [text if axis == "reader" else f"{axis}={text}" for axis, text in axes.items()]
        metric = METRICS.get(function) or Metric(function, function, benchmark.unit)
        workload = (short if self._classes[short] == 1 else suite) or name
        return Cell(name, workload, metric, ", ".join(parts), gpus)


def _unquoted(text: str) -> str:
    """asv stores the repr of a parameter."""
    try:
        return str(ast.literal_eval(text)) if text.startswith(("'", '"')) else text
    except (ValueError, SyntaxError):
        return text


def _run(
    file: ResultFile,
    rows: dict[str, Row],
    cells: _Cells,
    packages: dict[str, str] | None,
    launches: dict[launch_log.Key, list[launch_log.Launch]],
) -> Run:
    readings: dict[Cell, Reading] = {}
    for name, row in rows.items():
        if named := cells.of(name, row):
            nothing = [None] * len(named)
            columns = (each or nothing for each in row.columns)
            readings.update(zip(named, map(reading_of, *columns), strict=True))
    for cell, reading in readings.items() if launches else ():
        own = launches.get((cell.benchmark, cell.reader, cell.gpus or 0), [])[-reading.launches :]
        # They are this result's launches only if they give its figure.
        if own and math.isclose(statistics.median(value for value, _ in own), reading.value or 0):
            readings[cell] = replace(reading, by_launch=tuple(own))
    required = {name: version or "" for name, version in file.requirements.items()}
    described = (file.params.get(key) for key in ("machine", "arch", "cpu", "num_cpu", "ram"))
    setup = Setup(
        Machine(*(str(each or "") for each in described)),
        required.pop("device", ""),
        required.pop("gpu", ""),
        tuple(sorted((key, value) for key, value in file.env_vars.items() if value is not None)),
    )
    versions = {"python": file.python} | {
        canonicalize_name(name.removeprefix("pip+")): version or "any"
        for name, version in required.items()
    }
    measured = max((row.started_at or 0 for row in rows.values()), default=0) / 1000
    return Run(
        file.commit_hash, int(file.date // 1000), measured, setup, versions, packages, readings
    )
