"""The options of `feedbench inspect`."""

from dataclasses import dataclass
from pathlib import Path

from feedbench.model.options import (
    argument,
    data_root_option,
    field_option,
    output_file,
    split_option,
)


@dataclass(frozen=True, kw_only=True)
class Options:
    """Say what a dataset holds, which files are bad, and whether it fits in memory decoded."""

    path: str = argument("A folder, file, pattern or URL, as for --data.")
    field: list[str] | None = field_option()
    data_root: str | None = data_root_option()
    split: str | None = split_option()
    json: Path | None = output_file("the result as JSON, on failure too")
