"""Parse and validate asv's result files. Each parser raises one of UNREADABLE for a bad file."""

import json
import math
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from feedbench.history.params import without_secrets

MAX_FILE_BYTES = 2**26
UNREADABLE = (OSError, ValueError, OverflowError, RecursionError, msgspec.ValidationError)
_YEAR_9999_MS = 253_370_764_800_000

_Numbers = list[float | None] | None


class Row(Struct):
    result: _Numbers = None
    params: list[list[str]] | None = None
    version: str | int | float | None = None
    started_at: float | None = None
    stats_ci_99_a: _Numbers = None
    stats_ci_99_b: _Numbers = None
    stats_q_25: _Numbers = None
    stats_q_75: _Numbers = None
    stats_repeat: list[Annotated[int, Meta(ge=1, le=2**31)] | None] | None = None
    samples: list[list[float] | None] | None = None

    @property
    def columns(self) -> tuple[list[Any] | None, ...]:
        """The columns with an entry for each cell, in the order that `results._reading` takes."""
        quartiles = self.stats_q_25, self.stats_q_75
        interval = self.stats_ci_99_a, self.stats_ci_99_b
        return self.result, self.samples, self.stats_repeat, *quartiles, *interval


class ResultFile(Struct):
    version: Literal[2]
    commit_hash: Annotated[str, Meta(pattern=r"^[0-9a-f]{7,64}\Z")]
    date: Annotated[float, Meta(ge=0, le=_YEAR_9999_MS)]
    params: dict[str, str | int | float | None]
    python: str
    requirements: dict[str, str | None]
    result_columns: list[str]
    results: dict[str, list[Any]]
    env_vars: dict[str, str | None] = {}


class Benchmark(Struct):
    param_names: list[str] = []
    unit: str = ""
    version: str | int | float | None = None


class MachineFile(Struct):
    version: Literal[1]
    machine: str


def result_paths(folder: Path) -> list[Path]:
    found = folder.glob("*/*.json")
    return sorted(path for path in found if path.name not in ("machine.json", "benchmarks.json"))


def cause_of(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError) and not error.doc.strip():
        return "it is empty"
    if isinstance(error, msgspec.ValidationError):
        return f"its JSON has the wrong shape ({error})"
    if isinstance(error, RecursionError):
        return "its JSON is nested too deeply"
    if isinstance(error, json.JSONDecodeError | UnicodeDecodeError):
        return "it is not valid JSON, and may be half-written"
    return str(error.strerror if isinstance(error, OSError) else error)


def parse(path: Path) -> tuple[ResultFile, dict[str, Row]]:
    file = msgspec.convert(json.loads(read_text(path)), ResultFile)
    rows = {
        name: msgspec.convert(dict(zip(file.result_columns, row, strict=False)), Row)
        for name, row in file.results.items()
    }
    for name, row in rows.items():
        row.params = row.params and without_secrets(row.params)
        cells = math.prod(map(len, row.params or []))
        if cells > 100_000 or any(each is not None and len(each) != cells for each in row.columns):
            raise ValueError(f"{name} does not have one result for each of its parameters")
    return file, rows


def parse_benchmarks(path: Path) -> dict[str, Benchmark]:
    listed = json.loads(read_text(path))
    if isinstance(listed, dict):
        listed.pop("version", None)
    return msgspec.convert(listed, dict[str, Benchmark])


def parse_machine(path: Path) -> MachineFile:
    return msgspec.convert(json.loads(read_text(path)), MachineFile)


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
    if not path.is_file():
        raise ValueError("it is not a file")
    return path.read_text(encoding="utf-8")
