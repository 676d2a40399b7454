"""What a launch shows beyond its Result."""

from dataclasses import dataclass, field
from typing import NamedTuple

from feedbench.model.built import Built
from feedbench.model.declared import Declared
from feedbench.model.deliveries import Delivery, Draws
from feedbench.model.frames import LiveByLine
from feedbench.model.result import Result
from feedbench.model.tasks import Task


class Process(NamedTuple):
    """One process's memory. `heap` is malloc's bytes in use; `objects` counts Python's blocks."""

    rank: int | None
    is_rank: bool
    proportional: int
    resident: int
    descriptors: int
    heap: int | None
    objects: int | None


class MemorySnapshot(NamedTuple):
    """The memory of all processes, stopped between two steps. `samples` counts from the launch."""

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
    """A launch's Result, and the raw records from which findings are made."""

    result: Result
    deliveries: list[list[Delivery]] = field(default_factory=list)  # A list for each rank.
    snapshots: list[MemorySnapshot] = field(default_factory=list)
    whole_epochs: int = 0
    declared: Declared = field(default_factory=Declared)
    cache_discarded: bool = False
    lines: list[list[LiveByLine]] = field(default_factory=list)
    stacks: str | None = None
    profiler_errors: str = ""
    draws: list[list[Draws]] = field(default_factory=list)  # A list for each rank.
    tasks: list[Task] = field(default_factory=list)
    built: Built = field(default_factory=Built)  # Known only of a trial, as is the next.
    malloc_kept_bytes: int = 0  # Freed by the loader, and not returned to the kernel.
    moved_file: str | None = None  # One whose position the workers share, and have moved.
