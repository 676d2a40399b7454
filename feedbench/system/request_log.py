"""Total the requests that a launch's processes make for data, each in a mapped file of its own."""

import mmap
import os
import struct
import threading
from pathlib import Path
from typing import NamedTuple

from feedbench.system.logs import tolerate

VARIABLE = "FEEDBENCH_REQUEST_LOG"  # The folder. Without it, nothing is counted.


class RequestTotals(NamedTuple):
    """`samples` are those that the requests served, which only a built-in reader knows."""

    requests: float = 0
    bytes: float = 0
    request_s: float = 0
    wait_s: float = 0
    samples: float = 0


_LAYOUT = struct.Struct(f"{len(RequestTotals._fields)}d")
_lock = threading.Lock()
_own: mmap.mmap | None = None


def add(*more: float) -> None:
    """Add one value for each field of `RequestTotals`."""
    global _own
    with _lock, tolerate(OSError):
        if _own is None and (folder := os.environ.get(VARIABLE)):
            with open(f"{folder}/requests-{os.getpid()}", "a+b", buffering=0) as file:
                file.write(bytes(_LAYOUT.size))  # So that a full disk is an error, not a signal.
                _own = mmap.mmap(file.fileno(), _LAYOUT.size)
        if _own is not None:
            _LAYOUT.pack_into(_own, 0, *map(sum, zip(_LAYOUT.unpack(_own), more, strict=True)))


def read(folder: str) -> RequestTotals:
    contents = [path.read_bytes() for path in Path(folder).glob("requests-*")]
    rows = [_LAYOUT.unpack_from(each) for each in contents if len(each) >= _LAYOUT.size]
    return RequestTotals(*map(sum, zip(*rows, strict=True)))


def _start_afresh() -> None:
    global _lock, _own
    _lock, _own = threading.Lock(), None


os.register_at_fork(after_in_child=_start_afresh)
