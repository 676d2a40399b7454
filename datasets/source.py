"""The index that each format builds in the command, and the dataset that ranks read through it."""

import abc
import os
import pickle
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from feedbench.datasets import fields
from feedbench.datasets.codecs import images
from feedbench.datasets.codecs.masks import Coding
from feedbench.datasets.errors import UNREADABLE, BadFileError, cause
from feedbench.datasets.fields import Record
from feedbench.datasets.stores.link import Link
from feedbench.datasets.stores.remote import Access

T = TypeVar("T")
Read = Callable[[int], Record]

BLOCK_BYTES = 2**22  # At S3's pace, a request this long spends most of its time moving bytes.
WINDOW_BYTES = 2**26  # Streamed samples are shuffled within this many bytes of blocks.
NO_CLASS_FOLDER = "."  # The one class of a flat folder.
ALL_SPLITS = "all"


class Blocks(NamedTuple):
    """Runs of samples that one request fetches. Block i is `starts[i]` up to `starts[i + 1]`.

    If there are `streams`, the blocks that share a number there can be read only in their order.
    `sizes` are what the blocks take in memory, and `stored` what they take in a file, if less.
    """

    starts: NDArray[np.int64]
    sizes: NDArray[np.int64]
    streams: NDArray[np.int64] | None = None
    stored: NDArray[np.int64] | None = None

    def moved_to(self, starts: NDArray[np.int64]) -> "Blocks":
        """Return the blocks with other starts, less any that are then empty."""
        kept = starts[1:] > starts[:-1]
        streams, stored = (None if each is None else each[kept] for each in self[2:])
        return Blocks(np.append(starts[:-1][kept], starts[-1]), self.sizes[kept], streams, stored)


class Split(NamedTuple):
    """The part of a dataset that is read, such as `train` or `all`, and the parts that are not."""

    name: str
    others: list[str]

    def holds(self, name: str | None) -> bool:
        return self.name in (name, ALL_SPLITS)


@dataclass(kw_only=True)
class Source(abc.ABC):
    """An index of samples. It holds arrays and no open handle, so it can be saved and forked.

    `damage` is what could not be indexed, and `remarks` what the user may not expect.
    A class's label is its index in `classes`, unless the data itself numbers them: then its
    numbers are in `class_labels`.
    """

    must_stream: ClassVar[bool] = False  # Whether even a disk is best read a block at a time.

    format: str
    classes: list[str] | None = None
    class_labels: list[int] | None = None
    renumbered: str = ""  # How its labels have been changed since it was indexed, if they have.
    split: Split | None = None
    damage: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    unpacked: bool = False
    remarks: list[str] = field(default_factory=list)
    origin: str = ""  # The absolute path or pattern that it was opened by.
    access: tuple[Access, ...] = ()  # One for each URL among `--data` and `--data-root`.
    chosen: dict[str, str] = field(default_factory=dict)  # The keys that `--field` names.
    label_numbers: dict[bytes | int, int] = field(default_factory=dict)  # By the stored label.
    mask_coding: Coding | None = None

    @property
    def is_remote(self) -> bool:
        return bool(self.access)

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def read(self, index: int) -> Record: ...

    @abc.abstractmethod
    def locate(self, index: int) -> str:
        """Return where a person can find the sample, for messages."""

    @abc.abstractmethod
    def files(self) -> Iterator[bytes]:
        """Yield the user's files, which key a cache. `files_read` yields any unpacked copies."""

    def files_read(self) -> Iterator[bytes]:
        return self.files()

    @abc.abstractmethod
    def keys(self, index: int) -> list[str]:
        """Return the names under which the format stores a sample's fields."""

    def looks_whole(self, index: int) -> bool:
        """Whether the sample passes a cheap check. One that fails is then decoded, to be sure."""
        return record_looks_whole(self.read(index))

    def blocks(self) -> Blocks | None:
        """Return how its samples are streamed, or None if each is a request of its own."""
        return None

    def fetch(self, first: int, stop: int, link: Link) -> Read:
        """Make the requests for one sample, or some of a block, and return what reads them.

        By default a format's library does the reading, and a sample counts as one request.
        """
        began, record = time.monotonic(), self.read(first)
        sizes = (
            len(v) if isinstance(v, bytes) else getattr(v, "nbytes", 0) for v in record.values()
        )
        link.pay(sum(sizes), began)
        return lambda _: record

    def stored_labels(self) -> Iterable[Any] | None:
        """Return every sample's label, if that is quicker than reading the samples."""
        return None

    def labels_in(self, first: int, stop: int) -> list[int]:
        """Return the labels of some samples of one block."""
        read = self.fetch(first, stop, Link())
        return [fields.label_of(read(index)) for index in range(first, stop)]

    def relabel(self, labels: Mapping[int, int]) -> None:
        """`labels` maps old labels to new ones."""
        named = {stored: labels[old] for stored, old in self.label_numbers.items()}
        self.label_numbers = named or dict(labels.items())

    def serves_single_samples(self) -> bool:
        """Whether one sample can be fetched with no decoding of the others in its block."""
        return True

    def decoding_marks(self) -> list[str]:
        """Return what its records depend on, beside the files. It is part of a cache's key."""
        # One manifest or HDF5 file may hold several splits.
        marks = [self.split.name] if self.split and self.split.others else []
        return [*marks, self.renumbered]

    def record(self, raw: Mapping[str, Any]) -> Record:
        """Return the record for values under a container's own keys."""
        record = fields.canonical(raw, self.chosen)
        if self.label_numbers and record.get("label") in self.label_numbers:
            record["label"] = self.label_numbers[record["label"]]
        return record | {"mask_coding": self.mask_coding} if self.mask_coding else record


def record_looks_whole(record: Record) -> bool:
    pictures = [record[key] for key in ("image", "mask") if key in record]
    is_checked_by_its_index = "document" in record or "video" in record
    return is_checked_by_its_index or (
        bool(pictures)
        and all(not isinstance(each, bytes) or images.looks_whole(each, each) for each in pictures)
    )


@dataclass(frozen=True)
class Dataset:
    """The `rows` of a source, or all of it. Ids past the end wrap around, which repeats it.

    With `lengths`, one for each sample, batches are made of samples of similar length.
    """

    source: Source
    rows: NDArray[np.int64] | None = None
    lengths: NDArray[np.int64] | None = None
    saved_in: Path | None = None

    def __len__(self) -> int:
        return len(self.source if self.rows is None else self.rows)

    def row(self, sample: int) -> int:
        return sample % len(self) if self.rows is None else int(self.rows[sample % len(self)])

    def select(self, samples: NDArray[np.int64]) -> Self:
        rows = samples if self.rows is None else self.rows[samples]
        return replace(
            self, rows=rows, lengths=None if self.lengths is None else self.lengths[samples]
        )

    def blocks(self) -> Blocks | None:
        """Return the source's blocks, in these samples, unless their order has been changed."""
        blocks = self.source.blocks()
        if blocks is None or self.rows is None:
            return blocks
        is_in_order = (self.rows[1:] > self.rows[:-1]).all()
        return blocks.moved_to(np.searchsorted(self.rows, blocks.starts)) if is_in_order else None

    def apply(self, function: Callable[[Record], T], sample: int, read: Read | None = None) -> T:
        """Return `function` of a sample's record. Bad data raises a BadFileError that names it."""
        row = self.row(sample)
        try:
            return function((read or self.source.read)(row))
        except BadFileError:
            raise
        except UNREADABLE as error:
            lacks_field = isinstance(error, KeyError)
            reason = f"expected {error}, but it has none" if lacks_field else cause(error)
            raise BadFileError(f"{self.source.locate(row)}: {reason}") from None

    def save(self, folder: Path) -> None:
        """Write the index, with large arrays in files of their own for every process to map."""

        class Pickler(pickle.Pickler):
            def persistent_id(self, value: Any) -> str | None:
                if not isinstance(value, np.ndarray) or value.nbytes < 4096:
                    return None
                name = f"{len(os.listdir(folder))}.npy"
                np.save(folder / name, value)
                return name

        folder.mkdir()
        with (folder / "index").open("wb") as file:
            Pickler(file).dump((self.source, self.rows, self.lengths))

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Load a folder that `save` wrote. It holds a pickle, so never pass an untrusted one."""

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, name: str) -> Any:
                # A plain view, since np.memmap runs Python code on every slice.
                return np.asarray(np.load(Path(folder, name), mmap_mode="r"))

        with Path(folder, "index").open("rb") as file:
            source, rows, lengths = Unpickler(file).load()
        return cls(source, rows, lengths, Path(folder))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle a saved dataset as its folder, so that a spawned worker maps it too."""
        if self.saved_in:
            return self.load, (self.saved_in,)
        return type(self), (self.source, self.rows, self.lengths)
