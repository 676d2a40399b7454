"""What a launch leaves in its scratch folder for analysis, beyond its Result."""

import json
import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from feedbench.measure import census, heap, procfs
from feedbench.measure.census import Delivery
from feedbench.result import Result

_DISCARDED = b"did not fully read the dataset being cached"


class Process(NamedTuple):
    """`heap` is what malloc has handed out, and `objects` how many small ones Python has."""

    rank: int | None
    is_rank: bool
    proportional: int
    resident: int
    descriptors: int
    heap: int | None
    objects: int | None


class Checkpoint(NamedTuple):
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
    checkpoints: list[Checkpoint] = field(default_factory=list)
    whole_epochs: int = 0
    declared: dict[str, int | None] = field(default_factory=dict)
    cache_discarded: bool = False
    lines: list[list[heap.Snapshot]] = field(default_factory=list)
    stacks: str | None = None


def save(scratch: str, checkpoints: list[Checkpoint], whole_epochs: int) -> None:
    Path(scratch, "checkpoints").write_bytes(pickle.dumps((checkpoints, whole_epochs)))


def collect(result: Result, scratch: str) -> Evidence:
    saved = procfs.read(f"{scratch}/checkpoints")
    checkpoints, whole_epochs = pickle.loads(saved) if saved else ([], 0)
    ranks = range(result.scenario.ranks if result.scenario.hosts == 1 else 0)
    stacks = procfs.read(f"{scratch}/stacks")
    return Evidence(
        result,
        [census.read(scratch, rank) for rank in ranks],
        checkpoints,
        whole_epochs,
        json.loads(procfs.read(f"{scratch}/declared") or b"{}"),
        _DISCARDED in ((checkpoints and procfs.read(f"{scratch}/rank0.log")) or b""),
        heap.lines(scratch),
        stacks.decode(errors="replace") if stacks else None,
    )
