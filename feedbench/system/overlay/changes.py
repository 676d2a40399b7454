"""List what the held processes would have changed."""

import os
import re
import stat
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from feedbench.system.overlay.layer import Layer
from feedbench.system.overlay.writes import Writes

_MOST_IN_A_FOLDER = 1000
_PYTHONS_OWN = re.compile(rb"/__pycache__|/pymp-\w{8}")  # Bytecode, and multiprocessing's sockets.


class FileChange(NamedTuple):
    path: str
    size: int  # The bytes written.
    existed: bool  # Whether the user had something there, which would have been lost.
    made_at: float = 0.0


class Changes(NamedTuple):
    listed: list[FileChange]
    too_large: dict[str, int]  # The size of each file that was too large to copy for writing.


def of(layer: Layer, writes: Writes, side: bytes) -> Changes:
    """`side` is the folder that holds every blob, also those from an earlier launch."""
    found = {path: FileChange(os.fsdecode(path), 0, True) for path in writes.ignored}
    for path, entry in layer.changes():
        if not entry.is_unchanged_copy():
            size = _written(entry.source) if entry.source and entry.source.startswith(side) else 0
            found[path] = FileChange(os.fsdecode(path), size, os.path.lexists(path), entry.made_at)
    for folder in [path for path, change in found.items() if change.existed]:
        if folder not in writes.ignored and not os.path.islink(folder):
            for path in islice(_files_in(folder), _MOST_IN_A_FOLDER):
                found.setdefault(path, FileChange(os.fsdecode(path), 0, True))
    listed = [
        change
        for path, change in found.items()
        if not _PYTHONS_OWN.search(path) and not path.startswith(side)
    ]
    return Changes(listed, {os.fsdecode(path): size for path, size in writes.too_large.items()})


def _files_in(folder: bytes) -> Iterator[bytes]:
    """Yield what was in a folder that is gone. The layer keeps no entry for those files."""
    for inside, _, names in os.walk(folder):
        yield from (os.path.join(inside, name) for name in names)


def _written(blob: bytes) -> int:
    status = os.lstat(blob) if os.path.lexists(blob) else None
    return status.st_size if status and stat.S_ISREG(status.st_mode) else 0
