"""Read a file by its path or its URL. Formats reach their bytes only through here."""

import io
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from itertools import compress
from typing import IO, Any, AnyStr

from feedbench.datasets.errors import MAX_SAMPLE_BYTES, AccessRefused
from feedbench.datasets.stores import remote
from feedbench.datasets.stores.remote import Stat
from feedbench.datasets.threads import REQUESTS_AT_ONCE, in_threads
from feedbench.system.logs import tolerate

ReadAt = Callable[[int, int], bytes]  # Takes an offset and a count.

STREAM_BYTES = 2**23  # The size of each request when a whole object is read.
_URL_STARTS = tuple(f"{scheme}://".encode() for scheme in remote.SCHEMES)


def is_url(path: AnyStr) -> bool:
    return os.fsencode(path).startswith(_URL_STARTS)


def is_file(path: AnyStr) -> bool:
    if not is_url(path):
        return os.path.isfile(path)
    with tolerate(FileNotFoundError, AccessRefused):
        return remote.stat(os.fsencode(path)) is not None
    return False


def refusal_of(url: bytes) -> AccessRefused | None:
    """Return the store's refusal, if that is why `is_file` is false."""
    try:
        with tolerate(FileNotFoundError):
            remote.stat(url)
    except AccessRefused as refusal:
        return refusal
    return None


def size(path: bytes) -> int:
    return remote.stat(path).size if is_url(path) else os.path.getsize(path)


def stats(paths: Iterable[bytes]) -> Iterator[Stat]:
    """Yield the size and version of each file that exists."""
    urls = []
    for path in paths:
        if is_url(path):
            urls.append(path)
        elif os.path.exists(path):
            own = os.stat(path)
            yield Stat(own.st_size, f"{own.st_size} {own.st_mtime_ns} {own.st_ctime_ns}")
    yield from existing(urls).values() if urls else ()


def existing(urls: list[bytes]) -> dict[bytes, Stat]:
    """Return the objects that exist. For many, the store is listed, and not asked for each."""
    folder = common_folder(urls)
    is_in_a_folder = folder.count(b"/") > 2  # A whole bucket may be too large to list.
    if len(urls) > REQUESTS_AT_ONCE and is_in_a_folder and remote.can_list(folder):
        wanted = set(urls)
        with tolerate(AccessRefused):
            return {path: each for path, each in remote.listed(folder) if path in wanted}
    found = compress(urls, in_threads(is_file, urls, REQUESTS_AT_ONCE))
    return {path: remote.stat(path) for path in found}


def common_folder(urls: list[bytes]) -> bytes:
    return os.path.commonpath([*map(os.path.dirname, urls)]).replace(b":/", b"://", 1)


def get(path: bytes, offset: int = 0, count: int | None = None) -> bytes:
    """Return a whole file of at most 1 GiB, or as much of a range as it has."""
    if path.startswith(_URL_STARTS):
        return remote.get(path, offset, count)
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # A pipe must not block us.
    try:
        if count is None:
            status = os.fstat(descriptor)
            count = status.st_size
            if not stat.S_ISREG(status.st_mode) or count > MAX_SAMPLE_BYTES:
                raise ValueError(f"expected a regular file of at most {MAX_SAMPLE_BYTES >> 30} GiB")
        return os.pread(descriptor, count, offset)
    finally:
        os.close(descriptor)


def head(path: bytes, count: int) -> bytes:
    return get(path, 0, min(count, size(path)))


def opened(path: bytes, ahead: int = STREAM_BYTES) -> IO[bytes]:
    """Return a file that can seek. An object is requested `ahead` bytes at a time."""
    if not is_url(path):
        return open(path, "rb")
    return io.BufferedReader(RangeFile(size(path), lambda at, count: get(path, at, count)), ahead)


class RangeFile(io.RawIOBase):
    """A file of `length` bytes, which `read_at` supplies."""

    def __init__(self, length: int, read_at: ReadAt) -> None:
        self._length, self._read_at, self._position = length, read_at, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._length)[whence])
        return self._position

    def read(self, count: int = -1) -> bytes:
        left = max(0, self._length - self._position)
        count = left if count < 0 else min(count, left)
        content = self._read_at(self._position, count) if count else b""
        self._position += len(content)
        return content

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        content = self.read(len(buffer))
        buffer[: len(content)] = content
        return len(content)
