"""The options of `feedbench diagnose`, beside those of Scenario."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from feedbench.model.options import option, output_file, target_argument


@dataclass(frozen=True, kw_only=True)
class Options:
    """Say why memory grows, why a worker died, and whether the data is right."""

    target: str = target_argument()
    scenario: dict[str, Any]
    epochs: int | None = option(None, "Epochs to follow, 3 at least (default: 3, or 25 s).", "N")
    steps: int | None = option(None, "Steps to time (default: 8 or more).", "N")
    json: Path | None = output_file("the result as JSON, on failure too")
    html: Path | None = output_file("a page with charts")
