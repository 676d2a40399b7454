"""Make the requests for some samples: count them, and pay the costs of emulated storage."""

import hashlib
import io
import time
from bisect import bisect_right

import numpy as np
from numpy.typing import NDArray

from feedbench.datasets.errors import check_size
from feedbench.datasets.stores import files
from feedbench.model.emulated_storage import EmulatedStorage
from feedbench.system import request_log

_MOST_SKIPPED = 2**20  # Reading over a shorter gap costs less than another request.
_SOCKET_BUFFER = 2**22
_WORK = bytes(2**15)  # Hashing this much releases the GIL, as a store's client does.


class Link:
    def __init__(self, emulated: EmulatedStorage | None = None) -> None:
        self._emulated = emulated
        self.requests = self.bytes = 0
        self.seconds = 0.0

    def is_direct(self, path: bytes) -> bool:
        """Whether a request for the file costs nothing, so that many small ones will do."""
        return not self._emulated and not files.is_url(path)

    def get(self, path: bytes, offset: int = 0, count: int | None = None) -> bytes:
        began = time.monotonic()
        content = files.get(path, offset, count)
        self.pay(len(content), began)
        return content

    def pay(self, size: int, began: float) -> None:
        """Count a request that has just been served, once it has cost what is emulated."""
        if costs := self._emulated:
            until = time.thread_time() + costs.cpu_s
            while time.thread_time() < until:
                hashlib.sha1(_WORK, usedforsecurity=False)
            time.sleep(max(0, began + costs.latency_s + size / costs.bandwidth - time.monotonic()))
        self.requests += 1
        self.bytes += size
        self.seconds += time.monotonic() - began


class PacedFile(io.FileIO):
    """A file that is read through as the body of one emulated request."""

    def __init__(self, path: str, costs: EmulatedStorage) -> None:
        super().__init__(path)
        self._bandwidth, self._arrives = costs.bandwidth, time.monotonic() + costs.latency_s
        request_log.add(1, 0, costs.latency_s, 0, 0)

    def read(self, size: int | None = -1) -> bytes:
        content, now = super().read(size), time.monotonic()
        moving_s = len(content) / self._bandwidth
        # While the reader is busy, the connection fills its buffer and no more.
        self._arrives = max(self._arrives, now - _SOCKET_BUFFER / self._bandwidth) + moving_s
        if wait_s := max(0.0, self._arrives - now):
            time.sleep(wait_s)
        request_log.add(0, len(content), moving_s, wait_s, 0)
        return content


class Ranges:
    """Parts of a file, fetched in as few requests as is worth while."""

    def __init__(self, spans: NDArray[np.int64], read_at: files.ReadAt) -> None:
        """`spans` has an offset and a size in each row."""
        spans = spans[np.argsort(spans[:, 0], kind="stable")]
        reached = np.maximum.accumulate(spans.sum(axis=1))
        last = np.append(spans[1:, 0] > reached[:-1] + _MOST_SKIPPED, True)[: len(spans)]
        self._read_at = read_at
        self._starts = spans[np.roll(last, 1), 0].tolist()
        self._parts = []
        for start, stop in zip(self._starts, reached[last].tolist(), strict=True):
            check_size(stop - start, "a block of samples")
            self._parts.append(read_at(start, stop - start) if stop > start else b"")

    def read(self, offset: int, count: int) -> bytes:
        if (part := bisect_right(self._starts, offset) - 1) >= 0:
            at = offset - self._starts[part]
            if at + count <= len(self._parts[part]):
                return self._parts[part][at : at + count]
        return self._read_at(offset, count)
