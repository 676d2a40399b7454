"""Read datasets whose media are whole files: class folders, manifests and COCO."""

import json
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedbench.datasets import images
from feedbench.datasets.errors import MAX_SAMPLE_BYTES, BadFileError, DatasetError, cause, shown
from feedbench.datasets.fields import Record
from feedbench.datasets.packed import PackedStrings
from feedbench.datasets.source import Source

MAX_TEXT_BYTES = 2**31


class Boxes(NamedTuple):
    """All samples' boxes. Sample i has rows `bounds[i]` up to `bounds[i + 1]`."""

    corners: NDArray[np.float32]
    classes: NDArray[np.int64]
    bounds: NDArray[np.int64]


@dataclass(kw_only=True)
class FileTable(Source):
    """An index of files. `columns` holds, for each field, the paths under `root`."""

    root: bytes
    columns: dict[str, PackedStrings]
    described_by: tuple[bytes, ...] = ()
    labels: NDArray[np.int32] | None = None
    texts: PackedStrings | None = None
    spans: NDArray[np.float64] | None = None
    boxes: Boxes | None = None

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def path(self, field: str, index: int) -> bytes:
        return self.root + self.columns[field][index]

    def read(self, index: int) -> Record:
        record: Record = {field: read_file(self.path(field, index)) for field in self.columns}
        if self.labels is not None:
            record["label"] = int(self.labels[index])
        if self.texts is not None:
            record["text"] = self.texts[index]
        if self.spans is not None:
            record["span"] = tuple(self.spans[index])
        if self.boxes is not None:
            rows = slice(*self.boxes.bounds[index : index + 2])
            record |= {"boxes": self.boxes.corners[rows], "box_classes": self.boxes.classes[rows]}
        return record

    def locate(self, index: int) -> str:
        return " with ".join(shown(self.path(field, index)) for field in self.columns)

    def files(self) -> Iterator[bytes]:
        yield from self.described_by
        yield from (self.root + name for column in self.columns.values() for name in column)

    def keys(self, index: int) -> list[str]:
        others = {"label": self.labels, "text": self.texts, "boxes": self.boxes}
        return [*self.columns, *(key for key, value in others.items() if value is not None)]

    def looks_whole(self, index: int) -> bool:
        return all(_looks_whole(self.path(field, index)) for field in self.columns)


def _open(path: bytes) -> tuple[int, int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # A pipe must not block us.
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_SAMPLE_BYTES:
        os.close(descriptor)
        raise ValueError(f"expected a regular file of at most {MAX_SAMPLE_BYTES >> 30} GiB")
    return descriptor, status.st_size


def read_file(path: bytes) -> bytes:
    try:
        descriptor, size = _open(path)
        try:
            return os.read(descriptor, size)
        finally:
            os.close(descriptor)
    except (OSError, ValueError) as error:
        raise BadFileError(f"{shown(path)}: {cause(error)}") from None


def _looks_whole(path: bytes) -> bool:
    descriptor, size = _open(path)
    try:
        head, tail = os.pread(descriptor, 12, 0), os.pread(descriptor, 8, max(0, size - 8))
    finally:
        os.close(descriptor)
    if head[8:] == b"WAVE":
        return int.from_bytes(head[4:8], "little") + 8 == size > 100
    return images.looks_whole(head, tail) or head.startswith((b"fLaC", b"OggS", b"ID3"))


def read_text(path: bytes) -> str:
    """Return a manifest's or annotation file's text, in whichever UTF encoding it was saved."""
    if os.path.getsize(path) > MAX_TEXT_BYTES:
        raise DatasetError(f"{shown(path)} is larger than {MAX_TEXT_BYTES >> 30} GiB")
    with open(path, "rb") as file:
        content = file.read()
    try:
        # Bytes that are not UTF-8 are kept as they are, which is what a path needs.
        return content.decode(json.detect_encoding(content), "surrogateescape")
    except UnicodeDecodeError as error:
        raise DatasetError(f"{shown(path)}: expected text, but found {error.reason}") from None


def find_root(name: str, candidates: list[str]) -> str | None:
    """Return the first of `candidates` that holds the file `name`."""
    return next((root for root in candidates if os.path.isfile(os.path.join(root, name))), None)
