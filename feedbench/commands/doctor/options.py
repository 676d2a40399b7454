"""The options of `feedbench doctor`."""

from dataclasses import dataclass
from pathlib import Path

from feedbench.model.options import option, output_file, seconds


@dataclass(frozen=True, kw_only=True)
class Options:
    """Check that each installed framework really reaches its GPU, and say why not."""

    require_gpu: bool = option(False, "Fail on a host that has no GPU.")
    since: Path | None = option(None, "Say what changed since this snapshot.", "SNAPSHOT")
    # A first import from a network disk can take minutes.
    timeout: float = option(
        180.0, "Longest wait for each framework (default: 180).", "SECONDS", seconds
    )
    json: Path | None = output_file("a snapshot, for a later --since")
