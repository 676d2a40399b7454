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
    """The stages from a record to a batch. `draws` is how many random numbers a sample takes."""

    draws: int

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def needs(self) -> tuple[str, ...]:
        return WORKLOADS[self.name].fields

    @abc.abstractmethod
    def decode(self, record: Record) -> Decoded:
        """Return the record's arrays. Nothing here is random, so a cache may keep them."""

    @abc.abstractmethod
    def augment(self, decoded: Decoded, draws: Draws) -> Sample:
        """Return a randomly changed sample. Pixels stay uint8, 4 times smaller, until `collate`."""

    @abc.abstractmethod
    def collate(self, samples: Iterable[Sample], count: int, empty: Allocate) -> Batch:
        """Join samples, each with an `id`, in arrays from `empty`, which may be shared memory."""

    @abc.abstractmethod
    def reference(self, decoded: Decoded, draws: Draws) -> Sample:
        """Return a sample's final values by plain NumPy. Every reader is tested against it."""

    def load(self, record: Record, draws: Draws) -> Sample:
        return self.augment(self.decode(record), draws)

    def load_needed_part(self, record: Record, draws: Draws) -> Sample:
        """Return what `load` does. A workload may skip decoding what it will crop away."""
        return self.load(record, draws)

    def random_draws(self, seed: int, epoch: int, sample: int) -> Draws:
        """Return numbers from 0 up to 1, the same whichever rank or worker loads the sample.

        They come from a hash: seeding a NumPy generator for each sample takes five times as long.
        """
        digest = hashlib.shake_128(struct.pack("<3q", seed, epoch, sample)).digest(4 * self.draws)
        return [word / 2**32 for word in struct.unpack(f"<{self.draws}I", digest)]


def stacked(values: list[Any], dtype: type[np.generic], empty: Allocate) -> NDArray[Any]:
    column = empty((len(values),), dtype)
    column[:] = values
    return column
