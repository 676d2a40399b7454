"""The options of `feedbench tune`, beside those of Scenario."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from feedbench.model.forecast import host_option
from feedbench.model.options import option, output_file, target_argument


@dataclass(frozen=True, kw_only=True)
class Options:
    """Find the cheapest settings that keep the GPUs fed within --memory-limit.

    If none does, find the fastest that fit. A script after `--` really runs, once for each trial.
    """

    target: str = target_argument()
    scenario: dict[str, Any]
    vary: list[str] | None = option(
        None, "Also try these values of its own setting; repeatable.", "KEY=A|B"
    )
    allow_reorder: bool = option(False, "Accept settings that change the order of samples.")
    budget: float | None = option(None, "Stop by then, with the best so far.", "SECONDS")
    host: str | None = host_option()
    json: Path | None = output_file("the result as JSON, on failure too")
    html: Path | None = output_file("a page that plots speed against memory")
