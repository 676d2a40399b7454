"""The options of `feedbench compare`, beside those of Scenario."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from feedbench.model.options import argument, option, output_file


@dataclass(frozen=True, kw_only=True)
class Options:
    """Rank several loaders by speed and memory, with intervals."""

    targets: list[str] = argument(
        "Readers or file.py:function, baseline first. 'torch:workers=1|2' sweeps."
    )
    scenario: dict[str, Any]
    gpus: str | None = option(None, "GPU counts, such as 1,4,8 (default: 1).", "N,...")
    python: list[str] | None = option(
        None, "Measure in this Python or venv; repeat it, old first.", "PATH"
    )
    rounds: int | None = option(None, "Launches of each (default: 2 to 7, by time).", "N")
    steps: int | None = option(None, "Steps to time (default: 8 or more).", "N")
    json: Path | None = output_file("the result as JSON, on failure too")
    html: Path | None = output_file("a page with charts")
    csv: Path | None = output_file("the ranking as CSV")
    markdown: Path | None = output_file("the report as Markdown")
