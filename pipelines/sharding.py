"""Split an epoch among the ranks: every sample once, and equally many batches for each rank."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from feedbench.datasets.errors import DatasetError
from feedbench.datasets.source import Blocks
from feedbench.pipelines import ordering


@dataclass(frozen=True)
class Shard:
    """One rank's share. `sorted_files` is the size of a sorted dataset, which is not shuffled.

    With `blocks`, each of its `lanes`, which take turns at the batches, reads whole blocks, and
    shuffles among a few unless it `is_sequential`. With `lengths`, a batch has similar ones.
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

    def __post_init__(self) -> None:
        if self.samples // self.world_size < self.steps:
            raise DatasetError(
                f"{self.samples} samples cannot give {self.world_size} GPUs equally many batches "
                f"of 1 to {self.batch_size}. Use fewer --gpus, or set --samples."
            )

    @property
    def steps(self) -> int:
        return -(-self.samples // (self.world_size * self.batch_size))

    def ids(self, epoch: int) -> NDArray[np.int64]:
        if not self.shuffles:
            return np.array(self.consecutive_ids())
        if self.blocks:
            return self._streamed(self.blocks, epoch)
        if self.sorted_files:
            order = np.argsort(np.arange(self.samples) % self.sorted_files, kind="stable")
        else:
            order = np.random.default_rng([self.seed, epoch]).permutation(self.samples)
        return order[self.rank :: self.world_size].copy()

    def _streamed(self, blocks: Blocks, epoch: int) -> NDArray[np.int64]:
        order = ordering.by_blocks(blocks, self.samples, np.random.default_rng([self.seed, epoch]))
        rng = np.random.default_rng([self.seed, epoch, self.rank + 1])
        sizes, first = self.batch_sizes(), self.consecutive_ids().start
        batches = [np.arange(0)] * len(sizes)
        for lane in range(min(self.lanes, len(sizes))):
            ends = np.cumsum(sizes[lane :: self.lanes])
            ids, bytes_before = (each[first : first + ends[-1]] for each in order)
            if not self.is_sequential:
                ids = ordering.within_windows(ids, bytes_before, rng)
            if self.lengths is not None:
                ids = ids[
                    ordering.by_length(self.lengths[ids % len(self.lengths)], self.batch_size, rng)
                ]
            batches[lane :: self.lanes] = np.split(ids, ends[:-1])
            first += ends[-1]
        return np.concatenate(batches)

    def lane(self, epoch: int, step: int) -> NDArray[np.int64]:
        """Return the ids of this step's batch and of the later ones in its lane."""
        return np.concatenate([np.arange(0), *self.batches(epoch)[step :: self.lanes]])

    def consecutive_ids(self) -> range:
        """Return as many ids as `ids` does, but in a row, for a reader that cannot seek."""
        share, spare = divmod(self.samples, self.world_size)
        first = self.rank * share + min(self.rank, spare)
        return range(first, first + share + (self.rank < spare))

    def batch_sizes(self) -> list[int]:
        """Return the sizes: full batches, then the rest. Nothing is dropped or padded.

        A rank that would have nothing left for the last step holds one sample back for it.
        """
        share = len(self.consecutive_ids())
        full = [self.batch_size] * (self.steps - 1)
        rest = share - sum(full)
        return [*full, rest] if rest else [*full[:-1], self.batch_size - 1, 1]

    def batches(self, epoch: int) -> list[NDArray[np.int64]]:
        return np.split(self.ids(epoch), np.cumsum(self.batch_sizes())[:-1])
