"""Find the folder from which a manifest's paths start."""

import glob
import os
import re
from itertools import islice
from typing import NamedTuple

from feedbench.datasets.formats.file_table import find_root
from feedbench.datasets.stores import files

_PLACEHOLDER = re.compile(r"^(\$\w+/|\$?\{\w+\}/?)")  # SpeechBrain's {data_root}.
_MEDIA_FOLDERS = ("", "clips", "wavs", "wav", "audio", "images", "train")
_MOST_FOLDERS_SEARCHED = 200
_NAMES_TRIED_IN_A_STORE = 3


class Root(NamedTuple):
    """A path is `folder` and then its cell, less any placeholder and any `stale` start."""

    folder: str
    stale: str = ""
    remark: str = ""

    def path_of(self, cell: str) -> bytes:
        return os.fsencode(os.path.join(self.folder, _clean(cell).removeprefix(self.stale)))


def candidates(manifest: str, given: str | None) -> list[str]:
    folder, stem = os.path.split(os.path.splitext(manifest)[0])
    bases = [given] if given else [folder, os.path.dirname(folder)]
    if not given and not files.is_url(manifest):
        bases.append(os.getcwd())
    inside = *_MEDIA_FOLDERS, stem, f"{stem}_images"
    roots = dict.fromkeys(
        os.path.join(base, each).rstrip("/") or "/" for base in bases for each in inside
    )
    return [root for root in roots if _may_hold_files(root)]


def _may_hold_files(folder: str) -> bool:
    return os.path.isdir(folder) or (files.is_url(folder) and folder.count("/") > 1)


def find(manifest: str, cells: list[str], given: str | None) -> Root:
    names, roots = [*map(_clean, cells)], candidates(manifest, given)
    tried = names[:_NAMES_TRIED_IN_A_STORE] if any(map(files.is_url, roots)) else names
    if given:  # --data-root may replace the start of a path from another machine.
        for name in tried:
            parts = name.split("/")
            for cut in range(1 if name.startswith("/") else 0, len(parts)):
                if files.is_file(os.path.join(given, *parts[cut:])):
                    return Root(given, "".join(f"{part}/" for part in parts[:cut]))
    if root := next(filter(None, (find_root(name, roots) for name in tried)), None):
        return Root(root)
    placeholder = match[1].rstrip("/") if (match := _PLACEHOLDER.match(cells[0])) else None
    if placeholder and not given and len(near := _folders_that_hold(names[0], manifest)) == 1:
        remark = (
            f"{placeholder} in {manifest} is taken to be {near[0]}. --data-root DIR sets another."
        )
        return Root(near[0], remark=remark)
    meant = f"that {placeholder} stands for" if placeholder else "that its paths start from"
    raise ValueError(
        f"expected {names[0]} and the files after it under one of: {', '.join(roots) or given}. "
        f"Give the folder {meant} with --data-root DIR."
    )


def _folders_that_hold(name: str, manifest: str) -> list[str]:
    above = os.path.dirname(os.path.dirname(manifest))
    beside = islice(glob.iglob(f"{glob.escape(above)}/*/"), _MOST_FOLDERS_SEARCHED)
    return [folder.rstrip("/") for folder in beside if os.path.isfile(os.path.join(folder, name))]


def _clean(cell: str) -> str:
    return _PLACEHOLDER.sub("", cell.replace("\\", "/")).removeprefix("./")
