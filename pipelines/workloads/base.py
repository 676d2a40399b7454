"""The stages that every workload has."""

import abc
import hashlib
import struct
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedbench.datasets.fields import Record
from feedbench.datasets.source import Dataset, Source
from feedbench.model.progress import OnProgress
from feedbench.pipelines.catalog import WORKLOADS

Decoded = tuple[NDArray[Any], ...]
Draws = list[float]
Sample = dict[str, Any]
Batch = dict[str, NDArray[Any]]
Allocate = Callable[[tuple[int, ...], Any], NDArray[Any]]
Apply = Callable[[Callable[[Record], Any], int], Any]  # As `Dataset.apply`.


class Workload(abc.ABC):
    """The stages from a record to a batch. `draws` is how many random numbers a sample takes."""

    draws: int
    loads_by_batch = False  # Whether one thread or process should make all of a batch.
    has_classes = False  # Whether a batch holds the labels of classes that have names.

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

    def decoding_settings(self) -> dict[str, Any]:
        """Return the arguments on which `decode` may depend, with any that `adapted` has set."""
        return vars(self)

    def adapted(self, source: Source, first: Record) -> Source:
        """Take settings from the data, given one of its records, and return the source to use."""
        return source

    def arranged(self, dataset: Dataset, on_progress: OnProgress) -> Dataset:
        """Return the checked dataset, with its samples grouped as the batches need them."""
        return dataset

    def files(self) -> list[bytes]:
        """Return the files, beside the data's, on which `decode` depends."""
        return []

    def load_files(self) -> None:  # noqa: B027
        """Read those files now, so that forked workers share them."""

    def load_all(
        self, apply: Apply, ids: Sequence[int], draws: Callable[[int], Draws]
    ) -> Iterable[Sample]:
        return (apply(partial(self.load, draws=draws(each)), each) | {"id": each} for each in ids)

    def load(self, record: Record, draws: Draws) -> Sample:
        return self.augment(self.decode(record), draws)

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
