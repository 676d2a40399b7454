"""The options of `feedbench run`, beside those of Scenario."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from feedbench.model.forecast import host_option
from feedbench.model.options import output_file, target_argument


@dataclass(frozen=True, kw_only=True)
class Options:
    """Measure one loader: can it keep the GPUs busy, and how much memory does it take?"""

    target: str = target_argument()
    scenario: dict[str, Any]
    host: str | None = host_option()
    json: Path | None = output_file("the result as JSON, on failure too")
    html: Path | None = output_file("a page with charts")
