"""Read and list objects by their URLs, through obstore.

A path here holds no credentials. Those of a signed URL are kept aside, in an `Access`.
"""

import errno
import os
import random
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, unquote

from feedbench.datasets.errors import (
    MAX_SAMPLE_BYTES,
    AccessRefused,
    DatasetError,
    StoreError,
    check_size,
    shown,
)
from feedbench.datasets.stores import failures

T = TypeVar("T")

SCHEMES = ("s3", "gs", "https", "http")
PATIENCE_S = 45.0  # For how long a request is tried again. Less than the default --timeout.
_LONGEST_PAUSE_S = 5.0
# obstore's own retries mend a brief fault, and go on with a body where it was cut. Their pauses
# barely grow, so they are over in about a second.
_RETRY = {
    "max_retries": 6,
    "retry_timeout": timedelta(seconds=10),
    "backoff": {"init_backoff": timedelta(seconds=0.1), "max_backoff": timedelta(seconds=3)},
}
_SILENCE = timedelta(seconds=15)
# Only silence ends a request: a large one on a thin link may take any time.
_CLIENT = {"allow_http": True, "read_timeout": _SILENCE, "timeout": timedelta(days=1)}
_ESCAPED_SLASH = re.compile(r"(?i)(%(?:25)*2F)")
_PAGE = 1000
_MOST_WITHOUT_RANGES = 2**23  # Some servers ignore ranges, as Python's http.server does.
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
_have_answered: set[str] = set()
_jitter = random.Random()  # So that retries leave the training's random state alone.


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
        path = _except_escaped_slashes(unquote, path.partition("#")[0])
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

    def whole(store: Any, key: str) -> tuple[int, bytes]:
        answer = store.get(key)
        length = answer.meta["size"]
        return length, bytes(answer.bytes()) if length <= MAX_SAMPLE_BYTES else b""

    length, content = _request(path, whole)
    check_size(length, "a file")  # Inside `_request`, this would be blamed on the store.
    return content


def _get_range(path: bytes, offset: int, size: int) -> bytes:
    try:
        return bytes(_request(path, lambda at, key: at.get_range(key, start=offset, length=size)))
    except StoreError as error:
        if failures.NO_RANGES not in str(error) or stat(path).size > _MOST_WITHOUT_RANGES:
            raise
    return get(path)[offset : offset + size]


def stat(path: bytes) -> Stat:
    def describe(store: Any, key: str) -> Any:
        # A URL that is signed for GET refuses HEAD, and an empty object has no range.
        return store.head(key) if can_list(path) else store.get(key).meta

    return _remembered.get(path) or _remember(path, _request(path, describe))


def listed(folder: bytes, remarks: list[str] | None = None) -> Iterator[tuple[bytes, Stat]]:
    """Yield the objects under a folder, a page at a time. What is passed over joins `remarks`."""
    bucket = b"/".join(folder.split(b"/")[:3])
    for meta in _described(folder, None, [] if remarks is None else remarks):
        path = b"%s/%s" % (bucket, meta["path"].encode())
        has_room = len(_remembered) < _MOST_REMEMBERED
        yield path, _remember(path, meta) if has_room else _stat_of(meta)


def _described(folder: bytes, after: str | None, remarks: list[str]) -> Iterator[Any]:
    """Yield what the store says of each object under the folder, whose key comes `after` that."""
    pages: Iterator[Any] | None = None

    def next_page(store: Any, key: str) -> Any:
        nonlocal pages
        # After a failure there are no `pages`, and the listing starts anew from where it was.
        pending = pages or iter(store.list(key or None, offset=after, chunk_size=_PAGE))
        pages = None
        page, pages = next(pending, None), pending
        return page

    try:
        while page := _request(folder, next_page):
            after = page[-1]["path"]
            yield from page
    except _OddKey as odd:
        yield from _around(odd.key, folder, after or "", remarks)


def _around(odd_key: str, folder: bytes, after: str, remarks: list[str]) -> Iterator[Any]:
    """Yield the rest of a listing. obstore refuses a whole page for one key with a `//`."""
    bucket, own = "/".join(shown(folder).split("/")[:3]), "".join(shown(folder).split("/", 3)[3:])
    if f"/{odd_key}".startswith(f"/{own}//" if own else "//"):
        remarks.append(
            f"Left out, since a key with // cannot be read: {bucket}/{odd_key}, and any name in "
            "that folder that starts with a space or a sign."
        )
        # Go on from "0": spaces and signs sort before a slash, and digits and letters after it.
        yield from _described(folder, max(after, f"{own}/0".lstrip("/")), remarks)
        return
    level = _request(folder, lambda store, key: store.list_with_delimiter(key or None))
    entries = {meta["path"]: meta for meta in level["objects"]}
    entries |= {f"{name}/": None for name in level["common_prefixes"]}
    for name, meta in sorted(entries.items()):
        if meta and name > after:
            yield meta
        elif not meta and (name > after or after.startswith(name)):
            yield from _described(os.fsencode(f"{bucket}/{name[:-1]}"), after or None, remarks)


def _stat_of(meta: dict[str, Any]) -> Stat:
    return Stat(meta["size"], f"{meta['size']} {meta['e_tag']} {meta['last_modified']}")


def _remember(path: bytes, meta: dict[str, Any]) -> Stat:
    return _remembered.setdefault(path, _stat_of(meta))


class _OddKey(StoreError):
    def __init__(self, path: bytes, key: str) -> None:
        super().__init__(f"{shown(path)}: the key {key} cannot be read, as it has a //. Rename it.")
        self.key = key


def _request(path: bytes, call: Callable[[Any, str], T]) -> T:
    """Return what `call` does with the store and the key, or raise the cause of its failure."""
    from obstore.exceptions import BaseError

    _first_user[:] = _first_user or [os.getpid()]
    if _first_user != [os.getpid()]:  # obstore's threads are gone, so a request would hang.
        raise StoreError(f"{shown(path)}: obstore cannot be used after a fork; spawn the process")
    scheme, _, host, *rest = os.fsdecode(path).split("/", 3)
    base, key = ("", "".join(rest)) if can_list(path) else _past_escapes("".join(rest))
    failing_since, pause_s = None, 0.5
    while True:
        try:
            answer = call(_store(scheme[:-1], host, base, *_credentials(path, host)), key)
            _have_answered.add(host)
            return answer
        except (BaseError, OSError, ValueError) as error:
            if odd := re.search(r'Path "(.*?)" contained empty path segment', str(error)):
                raise _OddKey(path, odd[1]) from None
            kind, message = failures.of(str(error), scheme[:-1], host)
        if kind == "absent":
            raise FileNotFoundError(errno.ENOENT, message, path)
        if kind == "refused":
            raise AccessRefused(f"{shown(path)}: {message}")
        # A host that has never answered is more likely misspelt than down.
        if kind == "lasting" or (kind == "unreachable" and host not in _have_answered):
            raise StoreError(f"{shown(path)}: {message}")
        silent_s = _SILENCE.total_seconds() if message == failures.SILENT else 0.0
        failing_since = failing_since or time.monotonic() - silent_s
        if (left_s := failing_since + PATIENCE_S - time.monotonic()) <= 0:
            raise StoreError(f"{shown(path)}: {message} It was tried for {PATIENCE_S:g} s.")
        time.sleep(min(left_s, pause_s * (0.5 + _jitter.random())))
        pause_s = min(_LONGEST_PAUSE_S, 2 * pause_s)


def _past_escapes(path: str) -> tuple[str, str]:
    """Return a URL's path as far as its last escaped slash, and the rest.

    obstore would escape such a key again, and leaves the URL of a store as it is.
    """
    if not (escapes := [*_ESCAPED_SLASH.finditer(path)]):
        return "", path
    name, _, rest = path[escapes[-1].end() :].partition("/")
    return _except_escaped_slashes(quote, path[: escapes[-1].end()] + name), rest


def _except_escaped_slashes(convert: Callable[[str], str], path: str) -> str:
    """To a server, an escaped slash is part of a name, as in Hugging Face's refs%2Fconvert."""
    parts = _ESCAPED_SLASH.split(path)
    return "".join(part if at % 2 else convert(part) for at, part in enumerate(parts))


def _credentials(path: bytes, host: str) -> tuple[str, str]:
    """Return the user and query of this URL, or else the latest for its host."""
    on_host = [each for each in _granted.values() if each.prefix.split(b"/")[2] == host.encode()]
    own = [each for each in on_host if path.startswith(each.prefix)] or on_host
    return (own[-1].user, own[-1].query) if own else ("", "")


@lru_cache(maxsize=64)
def _store(scheme: str, host: str, base: str, user: str, query: str) -> Any:
    from obstore import store

    options: dict[str, Any] = {"client_options": _CLIENT, "retry_config": _RETRY}
    if scheme.startswith("http"):
        url = f"{scheme}://{user}@{host}/{base}" if user else f"{scheme}://{host}/{base}"
        return store.HTTPStore.from_url(f"{url}?{query}" if query else url, **options)
    return (store.S3Store if scheme == "s3" else store.GCSStore)(host, **options)
