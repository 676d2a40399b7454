"""WebDataset: tar files in which a sample's members share a name up to its first dot."""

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
from feedbench.datasets.errors import shown
from feedbench.datasets.formats.arrays import read_npz
from feedbench.datasets.formats.shards import Shards, missing_shards
from feedbench.datasets.packed import PackedStrings, Packer, pack
from feedbench.datasets.source import Found

MAX_MEMBER_BYTES = 2**30


@dataclass(kw_only=True)
class Tars(Shards):
    """A row of `members` is shard, suffix, offset and size. A sample's start at `starts[i]`."""

    names: PackedStrings = field(default_factory=lambda: pack(()))
    suffixes: list[str] = field(default_factory=list)
    members: NDArray[np.int64] = field(default_factory=lambda: np.empty((0, 4), np.int64))
    starts: NDArray[np.int64] = field(default_factory=lambda: np.zeros(1, np.int64))

    def __len__(self) -> int:
        return len(self.names)

    def _members(self, index: int) -> list[list[int]]:
        return self.members[self.starts[index] : self.starts[index + 1]].tolist()

    def read(self, index: int) -> fields.Record:
        raw: dict[str, Any] = {
            self.suffixes[suffix]: self.read_span(shard, offset, size)
            for shard, suffix, offset, size in self._members(index)
        }
        return fields.canonical(raw | (read_npz(io.BytesIO(raw["npz"])) if "npz" in raw else {}))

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
        try:
            for member in _files(tars.add_shard(path, found.scratch)):
                folder, slash, base = member.name.rpartition("/")
                stem, suffix = _key_and_suffix(base)
                if stem and suffix and "__MACOSX" not in folder:
                    number = suffixes.setdefault(suffix.lower(), len(suffixes))
                    row = shard, number, member.offset_data, member.size
                    samples.setdefault(folder + slash + stem, []).extend(row)
        except (tarfile.TarError, ValueError) as error:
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
    """At the first dot, but `cat.0.jpg` and `cat.1.jpg` are two samples."""
    match = re.fullmatch(r"([^.]*(?:\.\d+)*)\.(.+)", name, re.DOTALL)
    return (match[1], match[2]) if match else ("", "")


def _is_media(suffix: str) -> bool:
    return suffix == "npz" or fields.field_of(suffix) in fields.MEDIA


def _files(path: bytes) -> Iterator[tarfile.TarInfo]:
    with tarfile.open(path, "r:") as tar:
        for member in tar:
            if member.size > MAX_MEMBER_BYTES:
                raise ValueError(f"{member.name} is larger than {MAX_MEMBER_BYTES >> 30} GiB")
            if member.isfile():
                yield member
        # tarfile takes a cut or garbled header for the end, which is really a block of zeros.
        assert tar.fileobj
        tar.fileobj.seek(tar.offset)
        if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise ValueError(f"it is truncated or damaged at byte {tar.offset}")
