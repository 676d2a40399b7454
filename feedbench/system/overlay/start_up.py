"""Hand what a launch built before its first batch, such as a cache, to the launches after it.

They must not find its locks, nor a file that it went on writing and may have left half done.
"""

import os
import pickle
import re
import shutil
import stat
from pathlib import Path

from feedbench.model.files.atomic import write_atomically
from feedbench.system.logs import tolerate
from feedbench.system.overlay.layer import Entries, Entry, Layer
from feedbench.system.overlay.marks import MIRROR

_SAVED = "start-up"
_LOCK = re.compile(rb"(^|[._-])(lock|lockfile|lck|pid)($|[._-])", re.IGNORECASE)


def load(side: Path) -> tuple[Entries, bytes]:
    """Return the entries and marks with which a launch of this side begins."""
    saved = side / _SAVED
    return pickle.loads(saved.read_bytes()) if saved.exists() else ({}, b"")


def save(side: Path, layer: Layer, began: float) -> set[bytes]:
    """Unless a launch has done so, keep what was finished by `began`. Return the blobs to spare."""
    if (side / _SAVED).exists():
        return set()
    dropped = {path for path, entry in layer.changes() if not _is_finished(path, entry, began)}
    kept: Entries = {}
    for folder, entries in layer.entries.items():
        for name, entry in entries.items():
            if not _is_under_any(os.path.join(folder, name), dropped):
                # Neither this launch nor a later one may now change the blob.
                kept.setdefault(folder, {})[name] = entries[name] = entry._replace(is_own=False)
    write_atomically(side / _SAVED, pickle.dumps((kept, bytes(layer.marks))))
    return {each.source for entries in kept.values() for each in entries.values() if each.source}


def exists(side: Path) -> bool:
    return bool(load(side)[0])


def give_up(side: Path) -> None:
    """Have each launch of this side from now on begin with the real files alone."""
    write_atomically(side / _SAVED, pickle.dumps(({}, b"")))


def remove_all_but(blobs: Path, spared: set[bytes]) -> None:
    with tolerate(OSError):
        for blob in os.scandir(os.fsencode(blobs)):
            if blob.path not in spared:
                (os.rmdir if blob.is_dir(follow_symlinks=False) else os.unlink)(blob.path)
    shutil.rmtree(blobs.with_name(MIRROR) if spared else blobs.parent, ignore_errors=True)


def _is_finished(path: bytes, entry: Entry, began: float) -> bool:
    if entry.made_at > began or entry.is_unchanged_copy():
        return False
    if not entry.source:
        return True
    if _LOCK.search(os.path.basename(path)) or not os.path.lexists(entry.source):
        return False
    status = os.lstat(entry.source)
    if stat.S_ISREG(status.st_mode):
        return status.st_ctime <= began
    return stat.S_ISDIR(status.st_mode) or stat.S_ISLNK(status.st_mode)


def _is_under_any(path: bytes, folders: set[bytes]) -> bool:
    while path and path not in folders:
        path = path.rpartition(b"/")[0]
    return bool(path)
