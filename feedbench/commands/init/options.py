"""The options of `feedbench init`, beside those of Scenario."""

from dataclasses import dataclass
from typing import Any

from feedbench.model.options import option, target_argument


@dataclass(frozen=True, kw_only=True)
class Options:
    """Set up asv in this repository, to track a loader across its commits."""

    target: str = target_argument()
    scenario: dict[str, Any]
    workflow: bool = option(False, "Also write a GitHub Actions workflow.")
    pages: bool = option(False, "As --workflow, and make the dashboard public on GitHub Pages.")
    gpus: str | None = option(None, "GPU counts, such as 1,4,8 (default: 1).", "N,...")
    steps: int | None = option(None, "Steps to time (default: 8 or more).", "N")
