"""Find the objects that a URL names: one, a folder's, or those of a glob or a brace pattern."""

import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import chain, islice

from feedbench.datasets.errors import AccessRefused, DatasetError, shown
from feedbench.datasets.index import braces, listing
from feedbench.datasets.index.listing import Listing
from feedbench.datasets.stores import files, remote
from feedbench.datasets.threads import REQUESTS_AT_ONCE, in_threads
from feedbench.system.logs import tolerate

_WILD = re.compile(r"[*?[{]")
_MOST_SUGGESTED_FROM = 10_000


def find(url: str) -> Listing:
    """`url` has been admitted, so it holds no credentials."""
    path, remarks = os.fsencode(url), list[str]()
    if not _WILD.search(url) or (not remote.can_list(path) and "{" not in url):
        is_object = url.count("/") > 2 and files.is_file(path)
        # Some stores answer for a folder as for an empty object.
        if is_object and (files.size(path) or not remote.can_list(path) or not any(_visible(path))):
            return Listing(path[: path.rindex(b"/") + 1], iter([path]), True, [])
        if not remote.can_list(path):
            raise files.refusal_of(path) or DatasetError(
                f"{url} does not exist. A web server's folders cannot be listed, so name a file, "
                "a manifest, or a pattern such as shard-{000..099}.tar"
            )
        return Listing(path + b"/", _under(path, remarks), False, [], remarks)
    folder = os.fsencode(_WILD.split(url)[0].rpartition("/")[0])
    if folder.count(b"/") < 2:
        raise DatasetError(f"{url}: a pattern cannot stand for the bucket or the host")
    names = [*map(os.fsencode, braces.expand(url))]
    seen: list[str] = []
    if remote.can_list(path) and any(_WILD.search(os.fsdecode(name)) for name in names):
        found, missing, seen = _matched(_visible(folder, remarks), names)
    else:
        found, missing = _asked(names, remarks)
        if not found and (refusal := files.refusal_of(names[0])):
            raise refusal
        if not found and remote.can_list(path):
            with tolerate(AccessRefused):
                seen = [*map(shown, islice(_visible(folder), _MOST_SUGGESTED_FROM))]
    if not found:
        raise DatasetError(
            f"{url} matches no object.{listing.nearest_names(shown(names[0]), seen)}"
        )
    root = files.common_folder(found) + b"/"
    return Listing(root, iter(found), len(found) == 1, missing, remarks)


def _visible(folder: bytes, remarks: list[str] | None = None) -> Iterator[bytes]:
    for path, stat in remote.listed(folder, remarks):
        *folders, name = path[len(folder) + 1 :].split(b"/")
        is_marker = not stat.size and b"." not in name  # Some tools store a folder as one.
        is_hidden = name.startswith(b".") or any(map(listing.is_hidden_folder, folders))
        if not is_marker and not is_hidden:
            yield path


def _under(folder: bytes, remarks: list[str]) -> Iterator[bytes]:
    paths = _visible(folder, remarks)
    if first := next(paths, None):
        yield first
        yield from paths
        return
    raise DatasetError(f"{shown(folder)} does not exist: no object has that name or is under it")


def _asked(names: list[bytes], remarks: list[str]) -> tuple[list[bytes], list[str]]:
    """Return the objects at or under plain names, and the names with none.

    It needs no right to list, unless a name is a folder's.
    """
    objects = files.existing(names)

    def at_or_under(name: bytes) -> list[bytes]:
        if remote.can_list(name) and not (name in objects and objects[name].size):
            with tolerate(AccessRefused):
                if inside := list(_visible(name, remarks)):
                    return inside
        return [name] if name in objects else []

    paths = dict(zip(names, in_threads(at_or_under, names, REQUESTS_AT_ONCE), strict=True))
    return sorted({*chain(*paths.values())}), [shown(name) for name in paths if not paths[name]]


def _matched(
    paths: Iterator[bytes], names: list[bytes]
) -> tuple[list[bytes], list[str], list[str]]:
    """Return the objects that match, the names that matched none, and some others."""
    globs = {name: name.split(b"/") for name in names if _WILD.search(os.fsdecode(name))}
    if max(map(len, globs.values()), default=0) > listing.MAX_PATTERN_PARTS:
        raise DatasetError(f"{shown(names[0])} has more than {listing.MAX_PATTERN_PARTS} parts")
    plain, used = set(names), set[bytes]()
    found: list[bytes] = []
    others: list[str] = []
    for path in paths:
        parts = path.split(b"/")
        matches = plain.intersection(b"/".join(parts[:end]) for end in range(4, len(parts) + 1))
        matches.update(name for name, pattern in globs.items() if _is_at_or_under(parts, pattern))
        used |= matches
        if matches:
            found.append(path)
        elif len(others) < _MOST_SUGGESTED_FROM:
            others.append(shown(path))
    return found, [shown(name) for name in names if name not in used], others


def _is_at_or_under(parts: Sequence[bytes], pattern: Sequence[bytes]) -> bool:
    reached = {0}  # How many parts the pattern so far can have matched.
    for wanted in pattern:
        if wanted == b"**":
            reached = set(range(min(reached, default=len(parts)), len(parts)))
        else:
            reached = {
                at + 1 for at in reached if at < len(parts) and fnmatchcase(parts[at], wanted)
            }
    return bool(reached)
