"""Print asv's results for HEAD on this machine as tables. `make bench` runs it as a script."""

import ast
import itertools
import math
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from asv import util
from asv.benchmarks import Benchmarks
from asv.config import Config
from asv.environment import get_environments
from asv.machine import Machine
from asv.repo import get_repo
from asv.results import iter_results_for_machine_and_hash
from rich import box
from rich.table import Table

from feedbench.history import plugin
from feedbench.history.dashboard.project import PAGE
from feedbench.history.dashboard.result_files import UNREADABLE, read_text
from feedbench.history.launches import unavailable
from feedbench.history.sidecars import NEEDS, Key, Needs, parse_needs
from feedbench.model import units
from feedbench.model.forecast import Need
from feedbench.report import forecast
from feedbench.report.terminal import console, plain, show_grid
from feedbench.system.logs import tolerate

_COLUMNS: dict[str, tuple[str, Callable[[float], str]]] = {
    "track_step_time": ("step", units.duration),
    "track_peak_memory": ("peak memory", units.size),
    "track_seconds_per_sample": ("capacity/s", lambda seconds: f"{1 / seconds:,.0f}"),
    "track_cpu_per_sample": ("CPU/sample", units.duration),
    "track_first_batch": ("first batch", units.duration),
}


def _rows(
    results: Any, suite: str, params: list[list[str]], needs: dict[Key, Needs]
) -> Iterator[list[str]]:
    stored = set(results.get_all_result_keys())
    cells = list(itertools.product(*params))
    columns = [
        results.get_result_value(name, params) if name in stored else [math.nan] * len(cells)
        for name in (f"{suite}.{track}" for track in _COLUMNS)
    ]
    for (reader, gpus), *values in zip(cells, *columns, strict=True):
        shown = [
            "failed" if value is None else "skipped" if math.isnan(value) else show(value)
            for value, (_, show) in zip(values, _COLUMNS.values(), strict=True)
        ]
        cell = needs.get((suite, name := ast.literal_eval(reader), int(gpus)))
        yield [name, gpus, *shown, "short of cores" if cell and cell.short_of_cores else ""]


def _needs_by_reader(cells: dict[Key, Needs], suite: str) -> dict[str, list[Need]]:
    """Return each reader's needs from its fewest GPUs, where ranks disturb each other least."""
    found: dict[str, list[Need]] = {}
    for (name, reader, _), cell in sorted(cells.items(), key=lambda item: item[0][2]):
        if name == suite and cell.needs:
            found.setdefault(reader, cell.needs)
    return found


def main() -> None:
    plugin.setup()
    conf, out = Config.load(), console()
    commit = get_repo(conf).get_hash_from_name("HEAD")
    machine = Machine.load().machine
    names = {each.name for each in get_environments(conf, None)}
    suites = {
        name.rpartition(".")[0]: each["params"]
        for name, each in Benchmarks.load(conf).items()
        if name.rpartition(".")[2] in _COLUMNS
    }
    for results in iter_results_for_machine_and_hash(conf.results_dir, machine, commit):
        if results.env_name not in names:
            continue
        readers, needs = set(), {}
        with tolerate(*UNREADABLE):  # The dashboard says what is wrong with it.
            sidecar = Path(conf.results_dir, results._filename).with_suffix(NEEDS)
            needs = parse_needs(read_text(sidecar))
        for suite, params in suites.items():
            if not any(key.startswith(f"{suite}.") for key in results.get_all_result_keys()):
                continue
            device = results.params.get("gpu") or results.params.get("device", "emulated")
            title = plain(f"{suite} at {commit[:8]}, device: {device}")
            table = Table("reader", title=title, title_justify="left", box=box.SIMPLE_HEAD)
            for heading in ("GPUs", *(heading for heading, _ in _COLUMNS.values()), ""):
                table.add_column(heading, justify="right")
            for row in _rows(results, suite, params, needs):
                readers.add(row[0])
                table.add_row(*map(plain, row))
            out.print()
            out.print(table)
            if by_reader := _needs_by_reader(needs, suite):
                out.print(plain(forecast.NEEDS_TITLE))
                show_grid(forecast.needs_table(by_reader), out)
        for reader in sorted(readers):
            if reason := unavailable(reader):
                out.print(plain(f"{reader} was skipped ({reason})"))
    out.print(plain(f"asv's site is in {conf.html_dir}; `asv preview` serves it."))
    if (page := Path(conf.html_dir, PAGE)).exists():
        out.print(plain(f"Dashboard: {page.absolute()}"), soft_wrap=True)


if __name__ == "__main__":
    try:
        main()
    except util.UserError as error:
        sys.exit(str(error))
