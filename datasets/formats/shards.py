"""What sharded containers have in common: names with a count, gzip, and reading by offset."""

import gzip
import os
import re
import tempfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from feedbench.datasets import storage
from feedbench.datasets.errors import shown
from feedbench.datasets.source import Source

_NUMBERED = re.compile(rb"(.*\D)(\d+)(-of-(\d{1,6})\D*)")
_CHUNK = 2**22
MAX_MISSING_NAMED = 100_000


@dataclass(kw_only=True)
class Shards(Source):
    """An index of shard files. `readable[i]` is `paths[i]`, or a decompressed copy of it."""

    paths: list[bytes] = field(default_factory=list)
    readable: list[bytes] = field(default_factory=list)

    def files(self) -> Iterator[bytes]:
        return iter(self.paths)

    def files_read(self) -> Iterator[bytes]:
        return iter(self.readable)

    def add_shard(self, path: bytes, scratch: Path) -> bytes:
        """Add a shard and return the path to read. gzip cannot seek, so it is unpacked first."""
        self.paths.append(path)
        with open(path, "rb") as file:
            packed = file.read(3) == b"\x1f\x8b\x08"
        self.readable.append(self._unpack(path, scratch) if packed else path)
        return self.readable[-1]

    def read_span(self, shard: int, offset: int, size: int) -> bytes:
        descriptor = os.open(self.readable[shard], os.O_RDONLY)
        try:
            return os.pread(descriptor, size, offset)
        finally:
            os.close(descriptor)

    def _unpack(self, path: bytes, scratch: Path) -> bytes:
        self.unpacked = True
        with (
            gzip.open(path) as source,
            tempfile.NamedTemporaryFile(dir=scratch, delete=False) as copy,
        ):
            try:
                while chunk := source.read1(_CHUNK):
                    storage.require_room(scratch, len(chunk), f"unpacking {shown(path)}", "TMPDIR")
                    copy.write(chunk)
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                self.damage.append(f"{shown(path)}: expected a whole gzip file: {error}")
        return os.fsencode(copy.name)


def missing_shards(paths: list[bytes]) -> list[str]:
    """Return the names that are missing from each `train-00001-of-00010` series."""
    series: dict[tuple[bytes, int, bytes, int], set[int]] = {}
    for match in filter(None, map(_NUMBERED.fullmatch, paths)):
        key = match[1], len(match[2]), match[3], int(match[4])
        series.setdefault(key, set()).add(int(match[2]))
    names = (
        b"%s%0*d%s" % (prefix, digits, number, suffix)
        for (prefix, digits, suffix, count), numbers in series.items()
        for first in [int(count in numbers)]  # Some series count from 1.
        for number in range(first, first + count)
        if number not in numbers
    )
    return [shown(name) for name in islice(names, MAX_MISSING_NAMED) if not os.path.exists(name)]
