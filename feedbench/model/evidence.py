"""What a launch shows beyond its Result."""

from dataclasses import dataclass, field
from typing import NamedTuple

from feedbench.model.deliveries import Delivery
from feedbench.model.frames import LiveByLine
from feedbench.model.result import Result


class Process(NamedTuple):
    """`heap` is what malloc has handed out, and `objects` how many small ones Python has."""

    rank: int | None
    is_rank: bool
    proportional: int
    resident: int
    descriptors: int
    heap: int | None
    objects: int | None


class MemorySnapshot(NamedTuple):
    """The whole tree, stopped between two steps. `samples` counts from the launch."""

    time_s: float
    epoch: int
    samples: int
    shared: int
    processes: dict[int, Process]

    @property
    def total(self) -> int:
        return self.shared + sum(each.proportional for each in self.processes.values())


@dataclass(frozen=True)
class Evidence:
    """`deliveries` are each rank's. `declared` is what the loader says of itself."""

    result: Result
    deliveries: list[list[Delivery]] = field(default_factory=list)
    snapshots: list[MemorySnapshot] = field(default_factory=list)
    whole_epochs: int = 0
    declared: dict[str, int | None] = field(default_factory=dict)
    cache_discarded: bool = False
    lines: list[list[LiveByLine]] = field(default_factory=list)
    stacks: str | None = None
