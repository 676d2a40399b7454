"""The index that each format builds in the command, and the dataset that ranks read through it."""

import abc
import os
import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from feedbench.datasets import images
from feedbench.datasets.errors import UNREADABLE, BadFileError, DatasetError, cause, shown
from feedbench.datasets.fields import Record
from feedbench.datasets.packed import PackedStrings

T = TypeVar("T")


@dataclass(frozen=True)
class Found:
    """The files that `--data` names, by kind, and a folder for what must be unpacked."""

    data: str
    root: bytes
    files: dict[str, PackedStrings]
    scratch: Path

    def paths(self, kind: str) -> list[bytes]:
        paths = [self.root + name for name in self.files[kind]]
        for path in paths:
            if not os.path.isfile(path) and os.path.exists(path):  # A pipe would block for ever.
                raise DatasetError(f"{shown(path)}: expected a regular file")
        return paths


@dataclass(kw_only=True)
class Source(abc.ABC):
    """An index of samples. It holds arrays and no open handle, so it can be saved and forked.

    `damage` is what could not be indexed, and `remarks` what the user may not expect.
    """

    format: str
    classes: list[str] | None = None
    damage: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    unpacked: bool = False
    remarks: list[str] = field(default_factory=list)
    origin: str = ""  # The absolute path or pattern that it was opened by.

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
        record = self.read(index)
        pictures = [record[key] for key in ("image", "mask") if key in record]
        return bool(pictures) and all(
            not isinstance(each, bytes) or images.looks_whole(each, each) for each in pictures
        )


@dataclass(frozen=True)
class Dataset:
    """The `rows` of a source, or all of it. Ids past the end wrap around, which repeats it."""

    source: Source
    rows: NDArray[np.int64] | None = None
    saved_in: Path | None = None

    def __len__(self) -> int:
        return len(self.source if self.rows is None else self.rows)

    def row(self, sample: int) -> int:
        return sample % len(self) if self.rows is None else int(self.rows[sample % len(self)])

    def select(self, samples: NDArray[np.int64]) -> Self:
        return replace(self, rows=samples if self.rows is None else self.rows[samples])

    def apply(self, function: Callable[[Record], T], sample: int) -> T:
        """Return `function` of a sample's record. Bad data raises a BadFileError that names it."""
        row = self.row(sample)
        try:
            return function(self.source.read(row))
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
            Pickler(file).dump((self.source, self.rows))

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Return the dataset in a folder that `save` wrote, and no other: this loads a pickle."""

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, name: str) -> Any:
                # A plain view, since np.memmap runs Python code on every slice.
                return np.asarray(np.load(Path(folder, name), mmap_mode="r"))

        with Path(folder, "index").open("rb") as file:
            source, rows = Unpickler(file).load()
        return cls(source, rows, Path(folder))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle a saved dataset as its folder, so that a spawned worker maps it too."""
        if self.saved_in:
            return self.load, (self.saved_in,)
        return type(self), (self.source, self.rows)
