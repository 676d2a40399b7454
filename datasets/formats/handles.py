"""Keep files open within each process, and never across a fork, which would corrupt reads."""

import os
import threading
from collections.abc import Callable
from typing import Any

_MAX_OPEN = 64
_open: dict[tuple[Any, ...], Any] = {}
_lock = threading.Lock()


def handle(path: bytes, opener: Callable[[bytes], Any]) -> Any:
    """Return the open file, calling `opener` on first use and after the file has changed."""
    status = os.stat(path)
    key = path, status.st_ino, status.st_mtime_ns, status.st_size
    with _lock:
        if key not in _open:
            for stale in [each for each in _open if each[0] == path]:
                del _open[stale]
            if len(_open) >= _MAX_OPEN:
                del _open[next(iter(_open))]  # It closes once no thread is reading it.
            _open[key] = opener(path)
        return _open[key]


def _close_before_fork() -> None:
    """Close all files: neither LMDB nor HDF5 lets a child reopen one that it has inherited."""
    _lock.acquire()
    _open.clear()


os.register_at_fork(
    before=_close_before_fork, after_in_parent=_lock.release, after_in_child=_lock.release
)
