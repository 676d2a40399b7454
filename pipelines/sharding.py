"""Split an epoch among the ranks: every sample once, and equally many batches for each rank."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from feedbench.datasets.errors import DatasetError


@dataclass(frozen=True)
class Shard:
    """One rank's share. `sorted_files` is the size of a sorted dataset, which is not shuffled."""

    samples: int
    rank: int
    world_size: int
    batch_size: int
    seed: int
    sorted_files: int | None = None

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
        if self.sorted_files:
            order = np.argsort(np.arange(self.samples) % self.sorted_files, kind="stable")
        else:
            order = np.random.default_rng([self.seed, epoch]).permutation(self.samples)
        return order[self.rank :: self.world_size].copy()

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
