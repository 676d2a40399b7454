"""Deal an epoch to the ranks: every sample once, and equally many batches for each rank."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from feedbench.datasets.errors import DatasetError


@dataclass(frozen=True)
class Shard:
    samples: int
    rank: int
    world_size: int
    batch_size: int
    seed: int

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
        order = np.random.default_rng([self.seed, epoch]).permutation(self.samples)
        return order[self.rank :: self.world_size].copy()

    def batch_sizes(self) -> list[int]:
        """Full batches, then the rest. Nothing is dropped or padded.

        A rank that would have nothing left for the last step holds one sample back for it.
        """
        share = len(range(self.rank, self.samples, self.world_size))
        full = [self.batch_size] * (self.steps - 1)
        rest = share - sum(full)
        return [*full, rest] if rest else [*full[:-1], self.batch_size - 1, 1]

    def batches(self, epoch: int) -> list[NDArray[np.int64]]:
        return np.split(self.ids(epoch), np.cumsum(self.batch_sizes())[:-1])
