"""The stages that every workload has."""

import abc
import hashlib
import struct
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedbench.datasets.fields import Record
from feedbench.pipelines.catalog import WORKLOADS

Decoded = tuple[NDArray[Any], ...]
Draws = list[float]
Sample = dict[str, Any]
Batch = dict[str, NDArray[Any]]
Allocate = Callable[[tuple[int, ...], Any], NDArray[Any]]


class Workload(abc.ABC):
    """`draws` is how many random numbers a sample takes."""

    draws: int

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def needs(self) -> tuple[str, ...]:
        return WORKLOADS[self.name].fields

    @abc.abstractmethod
    def decode(self, record: Record) -> Decoded:
        """The part with no randomness, which a cache may keep."""

    @abc.abstractmethod
    def augment(self, decoded: Decoded, draws: Draws) -> Sample:
        """The random part. Pixels stay bytes, a quarter of their final size, until `collate`."""

    @abc.abstractmethod
    def collate(self, samples: Iterable[Sample], count: int, empty: Allocate) -> Batch:
        """Each sample has an `id` by now. `empty` may place the arrays in shared memory."""

    @abc.abstractmethod
    def reference(self, decoded: Decoded, draws: Draws) -> Sample:
        """A sample's final values in plain NumPy, which every reader is tested against."""

    def load(self, record: Record, draws: Draws) -> Sample:
        return self.augment(self.decode(record), draws)

    def load_needed_part(self, record: Record, draws: Draws) -> Sample:
        """The same as `load`, for a workload that can skip decoding what it will crop away."""
        return self.load(record, draws)

    def random_draws(self, seed: int, epoch: int, sample: int) -> Draws:
        """From 0 up to 1, and the same whichever rank or worker loads the sample.

        A hash, since seeding a NumPy generator for each sample takes five times as long.
        """
        digest = hashlib.shake_128(struct.pack("<3q", seed, epoch, sample)).digest(4 * self.draws)
        return [word / 2**32 for word in struct.unpack(f"<{self.draws}I", digest)]


def stacked(values: list[Any], dtype: type[np.generic], empty: Allocate) -> NDArray[Any]:
    column = empty((len(values),), dtype)
    column[:] = values
    return column
