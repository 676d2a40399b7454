"""Give a reader its rank's share of the data, and the workload to apply. Runs in a rank."""

import importlib
import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from feedbench.datasets.source import Dataset
from feedbench.pipelines.sharding import Shard
from feedbench.pipelines.workloads.base import Allocate, Batch, Draws, Sample, Workload

Key = tuple[int, list[int]]


def workload_of(name: str, settings: Mapping[str, Any]) -> Workload:
    """Return the named workload, built with those `settings` that its constructor takes."""
    kind = getattr(importlib.import_module(f"feedbench.pipelines.workloads.{name}"), name.title())
    accepted = inspect.signature(kind).parameters
    return kind(**{key: settings[key] for key in accepted if key in settings})


@dataclass(frozen=True)
class Task:
    dataset: Dataset
    workload: Workload
    shard: Shard
    workers: int

    @classmethod
    def staged(cls, rank: int, world_size: int, common: dict[str, Any]) -> Self:
        """Return the task for a reader's common arguments, whose `data` is a saved index."""
        dataset = Dataset.load(common["data"])
        sorted_files = len(dataset) if common.get("order") == "sorted" else None
        sizes = common["samples"], rank, world_size, common["batch_size"]
        shard = Shard(*sizes, common["seed"], sorted_files)
        return cls(dataset, workload_of(common["workload"], common), shard, common["workers"])

    def draws(self, epoch: int, sample: int) -> Draws:
        return self.workload.random_draws(self.shard.seed, epoch, sample)

    def sample(self, epoch: int, sample: int) -> Sample:
        load = partial(self.workload.load, draws=self.draws(epoch, sample))
        return self.dataset.apply(load, sample) | {"id": sample}

    def batch(self, key: tuple[int, Sequence[int]], empty: Allocate = np.empty) -> Batch:
        epoch, ids = key
        return self.workload.collate((self.sample(epoch, each) for each in ids), len(ids), empty)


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
        return ((self.epoch, ids.tolist()) for ids in self.shard.batches(self.epoch))
