"""Read and list objects by their URLs, through obstore.

A path here holds no credentials. Those of a signed URL are kept aside, in an `Access`.
"""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import unquote

from feedbench.datasets.errors import MAX_SAMPLE_BYTES, DatasetError, StoreError, check_size, shown
from feedbench.datasets.stores import failures

SCHEMES = ("s3", "gs", "https", "http")
RETRIES = 6
_RETRY = {
    "max_retries": RETRIES,
    "retry_timeout": timedelta(seconds=45),  # Less than the default --timeout.
    "backoff": {"init_backoff": timedelta(seconds=0.1), "max_backoff": timedelta(seconds=3)},
}
_MOST_WITHOUT_RANGES = 2**23  # From a server that ignores them, as Python's http.server does.
_MOST_REMEMBERED = 100_000
_URL = re.compile(r"([A-Za-z][\w+.-]*)://(?:([^/]*)@)?([^/]*)(.*)", re.DOTALL)


class Stat(NamedTuple):
    size: int
    version: str


@dataclass(frozen=True, repr=False)
class Access:
    """The user and the query that go with the URLs under `prefix`. Unpickling one grants it."""

    prefix: bytes
    user: str
    query: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _grant, (self.prefix, self.user, self.query)


_granted: dict[bytes, Access] = {}
_remembered: dict[bytes, Stat] = {}
_first_user: list[int] = []


def _grant(prefix: bytes, user: str, query: str) -> Access:
    _granted.pop(prefix, None)  # The latest comes last.
    return _granted.setdefault(prefix, Access(prefix, user, query))


def admit(url: str) -> tuple[str, Access]:
    """Return a user's URL without its credentials, and keep those for its requests."""
    match = _URL.fullmatch(url)
    if not match or match[1].lower() not in SCHEMES:
        raise DatasetError(f"{url}: expected a path, or a URL of s3://, gs:// or https://")
    scheme, user, host, path, query = match[1].lower(), match[2] or "", match[3], match[4], ""
    if scheme.startswith("http"):
        path, _, query = path.partition("?")
        path = unquote(path.partition("#")[0])
    elif user:
        raise DatasetError(f"{url}: give {scheme}'s credentials in its environment variables")
    if not re.fullmatch(r"[\w.:\[\]-]+", host):
        raise DatasetError(f"{url}: expected a bucket or a host after {scheme}://")
    clean = f"{scheme}://{host}/{path.strip('/')}".rstrip("/")
    _remembered.clear()
    _store.cache_clear()  # A client reads the environment once, and keys expire.
    return clean, _grant(os.fsencode(clean.partition("{")[0]), user, query)


def can_list(path: bytes) -> bool:
    return not path.startswith(b"http")


def get(path: bytes, offset: int = 0, size: int | None = None) -> bytes:
    """Return an object, or as much of a range as it has."""
    if size == 0:
        return b""
    if size is not None:
        return _get_range(path, offset, size)
    with _request(path) as (store, key):
        answer = store.get(key)
        length = answer.meta["size"]
        content = bytes(answer.bytes()) if length <= MAX_SAMPLE_BYTES else b""
    check_size(length, "a file")  # Out here, since that is the file's fault and not the store's.
    return content


def _get_range(path: bytes, offset: int, size: int) -> bytes:
    try:
        with _request(path) as (store, key):
            return bytes(store.get_range(key, start=offset, length=size))
    except StoreError as error:
        if failures.NO_RANGES not in str(error) or stat(path).size > _MOST_WITHOUT_RANGES:
            raise
    return get(path)[offset : offset + size]


def stat(path: bytes) -> Stat:
    if path not in _remembered:
        with _request(path) as (store, key):
            # A URL that is signed for GET refuses HEAD, and an empty object has no range.
            _remember(path, store.head(key) if can_list(path) else store.get(key).meta)
    return _remembered[path]


def listed(folder: bytes) -> Iterator[tuple[bytes, Stat]]:
    """Yield the objects under a folder, a page at a time."""
    bucket = b"/".join(folder.split(b"/")[:3])
    with _request(folder) as (store, key):
        for page in store.list(key or None, chunk_size=1000):
            for meta in page:
                path = b"%s/%s" % (bucket, meta["path"].encode())
                has_room = len(_remembered) < _MOST_REMEMBERED
                yield path, _remember(path, meta) if has_room else _stat_of(meta)


def _stat_of(meta: dict[str, Any]) -> Stat:
    return Stat(meta["size"], f"{meta['size']} {meta['e_tag']} {meta['last_modified']}")


def _remember(path: bytes, meta: dict[str, Any]) -> Stat:
    return _remembered.setdefault(path, _stat_of(meta))


@contextmanager
def _request(path: bytes) -> Iterator[tuple[Any, str]]:
    """Yield the store and the key, and turn a failure into its cause."""
    from obstore.exceptions import BaseError

    _first_user[:] = _first_user or [os.getpid()]
    if _first_user != [os.getpid()]:  # Its threads are gone, and a request would never end.
        raise StoreError(f"{shown(path)}: obstore cannot be used after a fork; spawn the process")
    scheme, _, host, *key = os.fsdecode(path).split("/", 3)
    try:
        yield _store(scheme[:-1], host, *_credentials(path, host)), "".join(key)
    except (BaseError, OSError, ValueError) as error:
        if cause := failures.cause(str(error), scheme[:-1], host, RETRIES):
            raise StoreError(f"{shown(path)}: {cause}") from None
        raise FileNotFoundError(errno.ENOENT, "there is no such object", path) from None


def _credentials(path: bytes, host: str) -> tuple[str, str]:
    """Return those that came with this URL, or else the latest for its host."""
    on_host = [each for each in _granted.values() if each.prefix.split(b"/")[2] == host.encode()]
    own = [each for each in on_host if path.startswith(each.prefix)] or on_host
    return (own[-1].user, own[-1].query) if own else ("", "")


@lru_cache(maxsize=64)
def _store(scheme: str, host: str, user: str, query: str) -> Any:
    from obstore import store

    options: dict[str, Any] = {"client_options": {"allow_http": True}, "retry_config": _RETRY}
    if scheme.startswith("http"):
        url = f"{scheme}://{user}{'@' * bool(user)}{host}/{'?' * bool(query)}{query}"
        return store.HTTPStore.from_url(url, **options)
    return (store.S3Store if scheme == "s3" else store.GCSStore)(host, **options)
