"""Give a reader its rank's share of the data, and the workload to apply. Runs in a rank."""

import importlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np

from feedbench.datasets.fields import Record
from feedbench.datasets.read_ahead import ReadAhead
from feedbench.datasets.source import Dataset
from feedbench.model import emulated_storage
from feedbench.model.emulated_storage import EmulatedStorage
from feedbench.pipelines.sharding import Shard
from feedbench.pipelines.workloads.base import Allocate, Batch, Draws, Sample, Workload

T = TypeVar("T")
Key = tuple[int, list[int]]


def workload_of(name: str, settings: Mapping[str, Any]) -> Workload:
    """Return the named workload, built with those `settings` that its constructor takes."""
    kind = getattr(importlib.import_module(f"feedbench.pipelines.workloads.{name}"), name.title())
    accepted = inspect.signature(kind).parameters
    return kind(**{key: settings[key] for key in accepted if key in settings})


def reads_ahead(dataset: Dataset, common: Mapping[str, Any]) -> bool:
    """Whether samples are fetched in threads, and in blocks where the format has them."""
    is_asked_for = bool(common.get("storage") or common.get("in_flight"))
    return dataset.source.is_remote or dataset.source.must_stream or is_asked_for


@dataclass(frozen=True)
class Task:
    """`in_flight` is how many requests the rank may have under way, or 0 if it reads directly."""

    dataset: Dataset
    workload: Workload
    shard: Shard
    workers: int
    in_flight: int = 0
    emulated: EmulatedStorage | None = None
    ahead: ReadAhead | None = None

    @classmethod
    def staged(cls, rank: int, world_size: int, common: dict[str, Any]) -> Self:
        """Return the task for a reader's common arguments, whose `data` is a saved index."""
        workload = workload_of(common["workload"], common)
        workload.load_files()
        return cls.of(Dataset.load(common["data"]), workload, rank, world_size, common)

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        workload: Workload,
        rank: int,
        world_size: int,
        common: Mapping[str, Any],
        **of_shard: Any,
    ) -> Self:
        """Requests in flight are `in_flight`, or `default_in_flight`, or one for each worker."""
        order, is_ahead = common.get("order"), reads_ahead(dataset, common)
        is_in_blocks = order != "sorted" and (is_ahead or order == "sequential")
        shard = Shard(
            *(common["samples"], rank, world_size, common["batch_size"], common["seed"]),
            sorted_files=len(dataset) if order == "sorted" else None,
            blocks=dataset.blocks() if is_in_blocks else None,
            is_sequential=order == "sequential",
            lengths=dataset.lengths,
            **of_shard,
        )
        default = common.get("default_in_flight", max(1, common["workers"]))
        in_flight = (common.get("in_flight") or default) if is_ahead else 0
        emulated = emulated_storage.parse(common["storage"]) if common.get("storage") else None
        return cls(dataset, workload, shard, common["workers"], in_flight, emulated)

    def in_lanes(self) -> Self:
        """Return the task for worker processes that take turns at the batches."""
        return replace(self, shard=replace(self.shard, lanes=max(1, self.workers)))

    def reading(self, epoch: int, step: int = 0) -> Self:
        """Return the task that fetches ahead for the lane whose next batch is that step's.

        Call it in the process that will read, and anew for each epoch.
        """
        if not self.in_flight:
            return self
        shard = self.shard
        share = -(-self.in_flight // shard.lanes)
        ahead = ReadAhead(self.dataset, shard.lane(epoch, step), shard.blocks, share, self.emulated)
        return replace(self, ahead=ahead)

    def apply(self, function: Callable[[Record], T], sample: int) -> T:
        return (self.ahead or self.dataset).apply(function, sample)

    def draws(self, epoch: int, sample: int) -> Draws:
        return self.workload.random_draws(self.shard.seed, epoch, sample)

    def sample(self, epoch: int, sample: int) -> Sample:
        load = partial(self.workload.load, draws=self.draws(epoch, sample))
        return self.apply(load, sample) | {"id": sample}

    def batch(self, key: Key, empty: Allocate = np.empty) -> Batch:
        epoch, ids = key
        samples = self.workload.load_all(self.apply, ids, partial(self.draws, epoch))
        return self.workload.collate(samples, len(ids), empty)


class Lane:
    """Fetches ahead for a DataLoader's worker, which learns its place only from its keys."""

    def __init__(self, task: Task) -> None:
        self._task = self._reading = task
        self._epoch = -1

    def task_for(self, key: Key) -> Task:
        (epoch, ids), ahead = key, self._reading.ahead
        if self._task.in_flight and not (ahead and epoch == self._epoch and ahead.expects(ids[0])):
            firsts = [batch[0] for batch in self._task.shard.batches(epoch)]
            self._epoch, self._reading = epoch, self._task.reading(epoch, firsts.index(ids[0]))
        return self._reading


class Keys:
    """A sampler of (epoch, ids) for each batch, since persistent workers never see `set_epoch`."""

    def __init__(self, shard: Shard, epoch: int = 0) -> None:
        self.shard = shard
        self.epoch = epoch

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self.shard.steps

    def __iter__(self) -> Iterator[Key]:
        epoch = self.epoch
        return ((epoch, ids.tolist()) for ids in self.shard.batches(epoch))
