"""The options of `feedbench inspect`."""

from dataclasses import dataclass
from pathlib import Path

from feedbench.model.options import argument, output_file


@dataclass(frozen=True, kw_only=True)
class Options:
    """Say what a dataset holds, which files are bad, and whether it fits in memory decoded."""

    path: str = argument("A folder, file or pattern, as for --data.")
    json: Path | None = output_file("the result as JSON, on failure too")
