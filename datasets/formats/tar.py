"""Index WebDataset's tar files, in which a sample's members share a name up to its first dot."""

import io
import os
import re
import tarfile
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedbench.datasets import fields
from feedbench.datasets.errors import UNREADABLE, check_size, shown
from feedbench.datasets.formats import npz
from feedbench.datasets.formats.shards import Shards, missing_shards
from feedbench.datasets.packed import PackedStrings, Packer, pack
from feedbench.datasets.source import Found

MAX_HEADER_BYTES = 2**20


@dataclass(kw_only=True)
class Tars(Shards):
    """Samples in tars. Sample i's `members` (shard, suffix, offset, size) start at `starts[i]`."""

    names: PackedStrings = field(default_factory=lambda: pack(()))
    suffixes: list[str] = field(default_factory=list)
    members: NDArray[np.int64] = field(default_factory=lambda: np.empty((0, 4), np.int64))
    starts: NDArray[np.int64] = field(default_factory=lambda: np.zeros(1, np.int64))

    def __len__(self) -> int:
        return len(self.names)

    def _members(self, index: int) -> list[list[int]]:
        return self.members[self.starts[index] : self.starts[index + 1]].tolist()

    def read(self, index: int) -> fields.Record:
        members = self._members(index)
        check_size(sum(size for *_, size in members), "a sample")
        raw: dict[str, Any] = {
            self.suffixes[suffix]: self.read_span(shard, offset, size)
            for shard, suffix, offset, size in members
        }
        return fields.canonical(raw | (npz.read(io.BytesIO(raw["npz"])) if "npz" in raw else {}))

    def keys(self, index: int) -> list[str]:
        return [self.suffixes[member[1]] for member in self._members(index)]

    def locate(self, index: int) -> str:
        return f"{shown(self.paths[self._members(index)[0][0]])}, sample {shown(self.names[index])}"


def scan(found: Found, kind: str) -> Tars:
    paths = found.paths(kind)
    tars = Tars(format="webdataset", missing=missing_shards(paths))
    names, members, starts = Packer(), array("q"), array("q")
    suffixes: dict[str, int] = {}
    for shard, path in enumerate(paths):
        samples: dict[str, list[int]] = {}  # `tar -c folder` does not keep a sample together.
        readable = tars.add_shard(path, found.scratch)
        try:
            for member in _files(readable):
                folder, slash, base = member.name.rpartition("/")
                stem, suffix = _key_and_suffix(base)
                if stem and suffix and "__MACOSX" not in folder:
                    number = suffixes.setdefault(suffix.lower(), len(suffixes))
                    row = shard, number, member.offset_data, member.size
                    samples.setdefault(folder + slash + stem, []).extend(row)
        except (tarfile.TarError, *UNREADABLE) as error:
            tars.damage.append(f"{shown(path)}: expected a whole tar file: {error}")
            if samples:
                samples.popitem()  # It may lack members.
        media = {number for suffix, number in suffixes.items() if _is_media(suffix)}
        for name, rows in samples.items():
            # A stray README is no sample, but a label whose image is absent is a bad one.
            if len(rows) > 4 or rows[1] in media or not media or name[-1].isdigit():
                names.add(os.fsencode(name))
                starts.append(len(members) // 4)
                members.extend(rows)
    starts.append(len(members) // 4)
    tars.names, tars.suffixes = names.packed(), list(suffixes)
    tars.members = np.frombuffer(members, np.int64).reshape(-1, 4)
    tars.starts = np.frombuffer(starts, np.int64)
    return tars


def _key_and_suffix(name: str) -> tuple[str, str]:
    """Split a name at its first dot, except that `cat.0.jpg` and `cat.1.jpg` are two samples."""
    match = re.fullmatch(r"([^.]*(?:\.\d+)*)\.(.+)", name, re.DOTALL)
    return (match[1], match[2]) if match else ("", "")


def _is_media(suffix: str) -> bool:
    return suffix == "npz" or fields.field_of(suffix) in fields.MEDIA


class _Headers(io.BufferedReader):
    """A file that refuses hostile headers: tarfile reads any length, and is quadratic in digits."""

    def read(self, size: int | None = -1) -> bytes:
        if size is None or not 0 <= size <= MAX_HEADER_BYTES:
            raise ValueError(f"a header is larger than {MAX_HEADER_BYTES >> 20} MiB")
        header = super().read(size)
        if size > tarfile.BLOCKSIZE and re.search(rb"(?<!\d)\d{512}", header):
            raise ValueError("a header is damaged")
        return header


def _files(path: bytes) -> Iterator[tarfile.TarInfo]:
    with _Headers(io.FileIO(path)) as file, tarfile.open(fileobj=file, mode="r:") as tar:
        for member in tar:
            check_size(member.size, member.name)
            if tar.offset <= member.offset:  # tarfile would go round for ever.
                raise ValueError(f"{member.name} has a negative size")
            if member.isfile():
                yield member
        # tarfile takes a cut or garbled header for the end, which is really a block of zeros.
        file.seek(tar.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise ValueError(f"it is truncated or damaged at byte {tar.offset}")
