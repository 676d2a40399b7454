"""The options of `feedbench doctor`."""

from dataclasses import dataclass
from pathlib import Path

from feedbench.measure.installs.snapshot import TIMEOUT_S
from feedbench.model.options import option, output_file, seconds


@dataclass(frozen=True, kw_only=True)
class Options:
    """Check that each installed framework really reaches its GPU, and say why not."""

    require_gpu: bool = option(False, "Fail on a host that has no GPU.")
    since: Path | None = option(None, "Say what changed since this snapshot.", "SNAPSHOT")
    timeout: float = option(
        TIMEOUT_S, "Longest wait for each framework (default: 180).", "SECONDS", seconds
    )
    json: Path | None = output_file("a snapshot, for a later --since")
