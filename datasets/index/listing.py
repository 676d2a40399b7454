"""Find the files that a path, a glob or a brace pattern names."""

import difflib
import glob
import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from feedbench.datasets.errors import DatasetError, shown
from feedbench.datasets.index import braces

MAX_DEPTH = 32
MAX_PATTERN_LENGTH = 2**14
MAX_PATTERN_PARTS = 128
_SYSTEM_FOLDERS = frozenset({b"__MACOSX", b"@eaDir", b"$RECYCLE.BIN", b"lost+found"})


class Listing(NamedTuple):
    """Files under `root`. `alone` says that a single file was named.

    `remarks` are complete once `paths` has been read to its end.
    """

    root: bytes
    paths: Iterator[bytes]
    alone: bool
    missing: list[str]
    remarks: Sequence[str] = ()


def find(data: str) -> Listing:
    paths, missing = expand(data)
    top = os.path.commonpath(paths)
    alone = not os.path.isdir(top)
    root = os.path.join(os.path.dirname(top) if alone else top, "")
    return Listing(os.fsencode(root), walk(paths), alone, missing)


def check_length(data: str) -> None:
    if len(data) > MAX_PATTERN_LENGTH:
        raise DatasetError(f"{data[:200]}... is longer than {MAX_PATTERN_LENGTH:,} characters")
    if "\0" in data:
        raise DatasetError(f"{data!r} is not a path: it holds a null character")


def expand(data: str) -> tuple[list[str], list[str]]:
    """Return the absolute paths that `data` names, and those in its braces that do not exist."""
    check_length(data)
    pattern = os.path.expanduser(data)
    if os.path.exists(pattern):
        return [os.path.abspath(pattern)], []
    if "://" in data:
        raise DatasetError(f"{data} is a URL, and not a file on this host")
    names = braces.expand(pattern)
    matches = {name: _matches(name) for name in names}
    if found := {os.path.abspath(match) for each in matches.values() for match in each}:
        return sorted(found), [os.path.abspath(name) for name in names if not matches[name]]
    if len(names) > 1 or glob.escape(data) != data:
        raise DatasetError(f"{data} matches no file.{_near_a_pattern(names[0])}")
    raise DatasetError(f"{data} does not exist.{suggest_path(pattern)}")


def _matches(name: str) -> list[str]:
    # glob recurses on each part, and walks the tree again for each `**` in a row.
    name = re.sub(r"(?<![^/])(\*\*/+)+", "**/", name)
    if name.count("/") > MAX_PATTERN_PARTS:
        raise DatasetError(f"{name} has more than {MAX_PATTERN_PARTS} parts")
    return glob.glob(name, recursive=True)


def _near_a_pattern(pattern: str) -> str:
    folder = re.split(r"[*?[]", pattern)[0].rpartition("/")[0] or os.path.dirname(pattern[:1])
    if folder and not os.path.isdir(folder):
        return f" {folder} does not exist.{suggest_path(folder)}"
    depth = pattern[len(folder) :].strip("/").count("/")
    for levels in dict.fromkeys((min(depth, 3), 0)):
        others = glob.iglob(os.path.join(glob.escape(folder), "*/" * levels + "*"))
        if near := nearest_names(pattern, sorted(islice(others, 10_000))):
            return near
    return ""


def nearest_names(pattern: str, paths: list[str]) -> str:
    """Return a sentence that names the paths most like a pattern, or an empty string."""
    wanted = os.path.basename(pattern)[:256]

    def likeness(path: str) -> float:
        return difflib.SequenceMatcher(None, wanted, os.path.basename(path)).quick_ratio()

    near = sorted(paths, key=lambda path: -round(likeness(path), 1))[:3]
    return f" The nearest names: {', '.join(near)}" if near else ""


def is_hidden_folder(name: bytes) -> bool:
    return name.startswith(b".") or name in _SYSTEM_FOLDERS


def suggest_path(missing: str) -> str:
    """Return a sentence that suggests the most similar existing path, or an empty string."""
    wanted = Path(os.path.abspath(missing))
    try:
        parent = next(folder for folder in wanted.parents if folder.is_dir())
        wrong, *rest = wanted.relative_to(parent).parts
        near = difflib.get_close_matches(wrong, os.listdir(parent)[:10_000], n=1)
    except (OSError, ValueError):
        return ""
    return f" Did you mean {parent.joinpath(near[0], *rest)}?" if near else ""


def walk(paths: list[str]) -> Iterator[bytes]:
    """Yield each visible file at or under `paths` once, in a fixed order. Links are followed."""
    folders = set(filter(os.path.isdir, paths))
    for path in paths:
        if folders and any(str(folder) in folders for folder in Path(path).parents):
            continue  # `**` matches a folder and also what it holds.
        if path in folders:
            yield from _walk_folder(os.fsencode(path), ())
        else:
            yield os.fsencode(path)


def _walk_folder(folder: bytes, ancestors: tuple[bytes, ...]) -> Iterator[bytes]:
    real = os.path.realpath(folder)
    if real in ancestors:
        return
    if len(ancestors) > MAX_DEPTH:
        raise DatasetError(f"{shown(folder)} is nested more than {MAX_DEPTH} folders deep")
    try:
        with os.scandir(folder) as scan:
            names = [entry.name + b"/" if entry.is_dir() else entry.name for entry in scan]
    except OSError as error:
        raise DatasetError(f"{shown(folder)} cannot be listed: {error.strerror}") from error
    names.sort(reverse=True)
    prefix = os.path.join(folder, b"")
    while names:  # Each name is freed as it is used, so a huge folder is not held twice.
        name = names.pop()
        if name.startswith(b"."):
            continue
        if not name.endswith(b"/"):
            yield prefix + name
        elif not is_hidden_folder(name[:-1]):
            yield from _walk_folder(prefix + name[:-1], (*ancestors, real))
