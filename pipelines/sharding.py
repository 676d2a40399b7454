"""Split an epoch among the ranks: every sample once, and equally many batches for each rank."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from feedbench.datasets.errors import DatasetError
from feedbench.datasets.source import Blocks
from feedbench.pipelines import ordering


def can_share(samples: int, world_size: int, batch_size: int) -> bool:
    """Whether every rank can have a sample in each step, with none dropped or repeated."""
    return samples // world_size >= -(-samples // (world_size * batch_size))


@dataclass(frozen=True)
class Shard:
    """One rank's share. `sorted_files` is the size of a sorted dataset, which is not shuffled.

    `lanes` are workers that take turns at the batches. With `blocks`, each reads whole blocks, and
    shuffles among a few unless `is_sequential`; `shuffles_all` lifts that limit on the order.
    With `lengths`, a batch holds samples of similar length.
    """

    samples: int
    rank: int
    world_size: int
    batch_size: int
    seed: int
    sorted_files: int | None = None
    blocks: Blocks | None = None
    lanes: int = 1
    is_sequential: bool = False
    lengths: NDArray[np.int64] | None = None
    shuffles: bool = True
    shuffles_all: bool = False
    shuffles_cut_blocks: bool = True
    drops_last: bool = False
    least_batch: int = 1  # The least size of the last batch, if the one before can spare samples.

    def __post_init__(self) -> None:
        if not self.steps:
            raise DatasetError(
                f"drop_last leaves no batch: there are {self.samples} samples, and a step takes "
                f"{self.world_size * self.batch_size}."
            )
        if not self.drops_last and not can_share(self.samples, self.world_size, self.batch_size):
            raise DatasetError(
                f"{self.samples} samples cannot give {self.world_size} GPUs equally many batches "
                f"of 1 to {self.batch_size}. Use fewer --gpus, or set --samples."
            )

    @property
    def steps(self) -> int:
        if self.drops_last:
            return self.samples // (self.world_size * self.batch_size)
        return self.steps_with_last

    @property
    def steps_with_last(self) -> int:
        return -(-self.samples // (self.world_size * self.batch_size))

    def as_of_version_1(self) -> Self:
        """Return the share in the order that FastLoader's states of version 1 were saved for."""
        blocks = self.blocks
        if blocks and blocks.stored is not None:
            blocks = blocks._replace(sizes=blocks.stored)
        return replace(self, blocks=blocks, shuffles_cut_blocks=False, least_batch=1)

    def ids(self, epoch: int) -> NDArray[np.int64]:
        if not self.shuffles:
            return np.array(self.consecutive_ids())
        if self.blocks and not self.shuffles_all:
            return self._streamed(self.blocks, epoch)
        if self.sorted_files:
            order = np.argsort(np.arange(self.samples) % self.sorted_files, kind="stable")
        else:
            order = np.random.default_rng([self.seed, epoch]).permutation(self.samples)
        return order[self.rank :: self.world_size].copy()

    def _streamed(self, blocks: Blocks, epoch: int) -> NDArray[np.int64]:
        shared_rng = np.random.default_rng([self.seed, epoch])
        order = ordering.by_blocks(blocks, self.samples, shared_rng)
        if self.shuffles_cut_blocks and not self.is_sequential:
            cuts = [self._first_of(rank) for rank in range(1, self.world_size)]
            ordering.shuffle_cut_blocks(*order, np.array(cuts, np.int64), shared_rng)
        rng = np.random.default_rng([self.seed, epoch, self.rank + 1])
        sizes, first = self.batch_sizes(), self.consecutive_ids().start
        batches = [np.arange(0)] * len(sizes)
        for lane in range(min(self.lanes, len(sizes))):
            ends = np.cumsum(sizes[lane :: self.lanes])
            ids, bytes_before = (each[first : first + ends[-1]] for each in order)
            if not self.is_sequential:
                ids = ordering.within_windows(ids, bytes_before, rng)
            if self.lengths is not None:
                lengths = self.lengths[ids % len(self.lengths)]
                ids = ids[ordering.by_length(lengths, self.batch_size, rng)]
            batches[lane :: self.lanes] = np.split(ids, ends[:-1])
            first += ends[-1]
        return np.concatenate(batches)

    def lane(self, epoch: int, step: int) -> NDArray[np.int64]:
        """Return the ids of this step's batch and of the later ones in its lane."""
        return np.concatenate([np.arange(0), *self.batches(epoch)[step :: self.lanes]])

    def consecutive_ids(self) -> range:
        """Return as many ids as `ids` does, but in a row, for a reader that cannot seek."""
        return range(self._first_of(self.rank), self._first_of(self.rank + 1))

    def _first_of(self, rank: int) -> int:
        share, spare = divmod(self.samples, self.world_size)
        return rank * share + min(rank, spare)

    def batch_sizes(self) -> list[int]:
        """Return the sizes: full batches, then the rest. Nothing is dropped or padded.

        A rank that would have too little left for the last step holds samples back for it.
        """
        share = len(self.consecutive_ids())
        full = [self.batch_size] * (self.steps_with_last - 1)
        rest = share - sum(full)
        can_spare = full and self.batch_size + rest >= 2 * self.least_batch
        last = max(rest, self.least_batch if can_spare else 1)
        return [*full, rest] if last == rest else [*full[:-1], self.batch_size + rest - last, last]

    def batches(self, epoch: int) -> list[NDArray[np.int64]]:
        if self.drops_last:
            return np.split(self.ids(epoch)[: self.steps * self.batch_size], self.steps)
        return np.split(self.ids(epoch), np.cumsum(self.batch_sizes())[:-1])
