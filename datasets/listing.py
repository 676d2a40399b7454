"""Find the files that a path or a glob names."""

import difflib
import glob
import os
from collections.abc import Iterator
from pathlib import Path

from feedbench.datasets.errors import DatasetError

MAX_DEPTH = 32
_SYSTEM_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "lost+found"})


def expand(data: str) -> list[str]:
    """The absolute paths that `data` names: itself if it exists, else its matches as a glob."""
    path = os.path.abspath(os.path.expanduser(data))
    if os.path.exists(path):
        return [path]
    if "://" in data:
        raise DatasetError(f"{data} is a URL; the reference readers take local files")
    if matches := glob.glob(os.path.expanduser(data), recursive=True):
        return sorted({os.path.abspath(match) for match in matches})
    if glob.escape(data) != data:
        raise DatasetError(f"{data} matches no file")
    raise DatasetError(f"{data} does not exist.{suggest_path(path)}")


def suggest_path(missing: str) -> str:
    """A sentence that names the nearest existing path, or nothing."""
    wanted = Path(missing).absolute()
    try:
        parent = next(folder for folder in wanted.parents if folder.is_dir())
        wrong, *rest = wanted.relative_to(parent).parts
        near = difflib.get_close_matches(wrong, os.listdir(parent), n=1)
    except OSError:
        return ""
    return f" Did you mean {parent.joinpath(near[0], *rest)}?" if near else ""


def walk(paths: list[str]) -> Iterator[str]:
    """Every visible file at or under `paths`, once and in a fixed order. Links are followed."""
    named = set(paths)
    for path in paths:
        if len(named) > 1 and any(str(folder) in named for folder in Path(path).parents):
            continue  # `**` matches a folder and also what it holds.
        if os.path.isdir(path):
            yield from _walk_folder(path, ())
        else:
            yield path


def _walk_folder(folder: str, ancestors: tuple[str, ...]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in ancestors:
        return
    if len(ancestors) > MAX_DEPTH:
        raise DatasetError(f"{folder} is nested more than {MAX_DEPTH} folders deep")
    try:
        with os.scandir(folder) as scan:
            entries = sorted((entry.name, entry.is_dir()) for entry in scan)
    except OSError as error:
        raise DatasetError(f"{folder} cannot be listed: {error.strerror}") from error
    for name, is_folder in entries:
        if name.startswith(".") or name in _SYSTEM_FOLDERS:
            continue
        if is_folder:
            yield from _walk_folder(os.path.join(folder, name), (*ancestors, real))
        else:
            yield os.path.join(folder, name)


def evict(data: str) -> None:
    """Drop the files that `data` names from the page cache, and no others."""
    for path in filter(os.path.isfile, walk(expand(data))):
        try:
            with open(path, "rb") as file:
                os.fdatasync(file)  # Pages that are not yet written cannot be dropped.
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        except OSError:
            continue  # Whoever reads the file will say why it cannot be read.
