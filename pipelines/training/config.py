"""A rank's place in real training. The supervisor fills it in, so it imports next to nothing."""

from typing import NamedTuple


class TrainerConfig(NamedTuple):
    """`devices` are this process's own. `step` is the module and name of a user's step.

    `framework` is the reader's, and `workload` is `None` for a user's loader.
    """

    device: str
    rank: int
    local_rank: int
    world_size: int
    devices: int
    framework: str | None
    workload: str | None
    model: str | None
    step: tuple[str, str] | None
