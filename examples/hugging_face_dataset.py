"""A Hugging Face dataset, sharded as Accelerate would. Put your own in place of `load`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import datasets
import numpy as np
from torch.utils.data import DataLoader


def load(data: str | None) -> Any:
    if data:
        return datasets.load_from_disk(data).with_format("torch")
    tokens = np.random.default_rng(0).integers(30_000, size=(1024, 128))
    return datasets.Dataset.from_dict({"id": range(1024), "input_ids": tokens}).with_format("torch")


@dataclass
class DealtBatches:
    """A batch sampler with which all ranks shuffle alike, and take the batches in turn."""

    length: int
    batch_size: int
    rank: int
    world_size: int
    seed: int
    epoch: int = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return -(-self.length // (self.batch_size * self.world_size))

    def __iter__(self) -> Iterator[list[int]]:
        order = np.random.default_rng([self.seed, self.epoch]).permutation(self.length)
        if self.world_size > 1:  # The first samples come again, to fill every rank's last batch.
            order = np.resize(order, len(self) * self.batch_size * self.world_size)
        starts = range(0, len(order), self.batch_size)[self.rank :: self.world_size]
        return (order[start : start + self.batch_size].tolist() for start in starts)


def bare(data: str | None = None, batch_size: int = 32, workers: int = 2) -> Any:
    """Return the loader that `Accelerator.prepare` takes. Unprepared, every GPU reads all of it."""
    return DataLoader(load(data), batch_size, shuffle=True, num_workers=workers)


def build(
    rank: int,
    world_size: int,
    seed: int,
    data: str | None = None,
    batch_size: int = 32,
    workers: int = 2,
) -> Any:
    dataset = load(data)
    batches = DealtBatches(len(dataset), batch_size, rank, world_size, seed)
    return DataLoader(dataset, batch_sampler=batches, num_workers=workers)
