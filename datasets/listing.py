"""Find the files that a path, a glob or a brace pattern names."""

import difflib
import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

from feedbench.datasets import braces
from feedbench.datasets.errors import DatasetError, shown

MAX_DEPTH = 32
MAX_PATTERN_LENGTH = 2**14
MAX_PATTERN_PARTS = 128
_SYSTEM_FOLDERS = frozenset({b"__MACOSX", b"@eaDir", b"$RECYCLE.BIN", b"lost+found"})


def expand(data: str) -> tuple[list[str], list[str]]:
    """Return the absolute paths that `data` names, and those in its braces that do not exist."""
    if len(data) > MAX_PATTERN_LENGTH:
        raise DatasetError(f"{data[:200]}... is longer than {MAX_PATTERN_LENGTH:,} characters")
    if "\0" in data:
        raise DatasetError(f"{data!r} is not a path: it holds a null character")
    pattern = os.path.expanduser(data)
    if os.path.exists(pattern):
        return [os.path.abspath(pattern)], []
    if "://" in data:
        raise DatasetError(f"{data} is a URL; the readers take local files")
    names = braces.expand(pattern)
    matches = {name: _matches(name) for name in names}
    if found := {os.path.abspath(match) for each in matches.values() for match in each}:
        return sorted(found), [os.path.abspath(name) for name in names if not matches[name]]
    if len(names) > 1 or glob.escape(data) != data:
        raise DatasetError(f"{data} matches no file")
    raise DatasetError(f"{data} does not exist.{suggest_path(pattern)}")


def _matches(name: str) -> list[str]:
    # glob recurses on each part, and walks the tree again for each `**` in a row.
    name = re.sub(r"(?<![^/])(\*\*/+)+", "**/", name)
    if name.count("/") > MAX_PATTERN_PARTS:
        raise DatasetError(f"{name} has more than {MAX_PATTERN_PARTS} parts")
    return glob.glob(name, recursive=True)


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
        elif name[:-1] not in _SYSTEM_FOLDERS:
            yield from _walk_folder(prefix + name[:-1], (*ancestors, real))
