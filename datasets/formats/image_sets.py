"""Read the lists of a dataset's splits, such as Pascal VOC's `ImageSets/Main/train.txt`."""

import os
import re
from typing import NamedTuple

from feedbench.datasets.formats.file_table import read_text
from feedbench.datasets.index import splits
from feedbench.datasets.index.found import Found
from feedbench.datasets.source import ALL_SPLITS, Split
from feedbench.datasets.stores import files, locations

_IMAGE = re.compile(rb"(?i)\.(?:jpe?g|png|bmp|webp|xml)(?=\s|$)")


class ImageSet(NamedTuple):
    """`members` has the chosen list of each dataset, such as VOC2007, by its folder."""

    split: Split
    members: dict[bytes, set[bytes]]

    def holds(self, path: bytes) -> bool:
        stem = os.path.splitext(os.path.basename(path))[0]
        lists = [names for folder, names in self.members.items() if path.startswith(folder)]
        return not lists or stem in lists[0] or self.split.name == ALL_SPLITS

    def absent_from(self, paths: list[bytes]) -> list[bytes]:
        """Return the names that are listed, and have no file among `paths`."""
        stems = {os.path.splitext(os.path.basename(path))[0] for path in paths}
        return sorted(set().union(*self.members.values()) - stems)


def chosen(found: Found, task: bytes) -> ImageSet | None:
    """Return the list to read for a task, `Main` or `Segmentation`, if the dataset has lists."""
    paths = found.paths("txt")
    if found.root.endswith(b"/Annotations/"):
        beside = found.root.removesuffix(b"Annotations/") + b"ImageSets"
        paths = locations.files_under(os.fsdecode(beside))
    lists: dict[tuple[bytes, str], bytes] = {}
    for path in paths:
        folder, mark, file = path.rpartition(b"ImageSets/")
        file = file.removeprefix(task + b"/")
        if mark and file.endswith(b".txt") and b"/" not in file:
            lists[folder, splits.usual_name(os.fsdecode(file.removesuffix(b".txt")))] = path
    if not lists and found.root + b"train.txt" in paths:  # As Darknet and Paddle keep them.
        for path in paths:
            name = os.fsdecode(path.removeprefix(found.root).removesuffix(b".txt"))
            if splits.is_split(name) and _IMAGE.search(files.head(path, 2**12)):
                lists[found.root, splits.usual_name(name)] = path
    # A list such as cat_train.txt is no split: it marks the cats among the training images.
    names = {name for _, name in lists if splits.is_split(name) or name == found.hints.split}
    if not names:
        return None
    split = splits.choose(names, found)
    members = {folder: set[bytes]() for folder, _ in lists}
    for (folder, name), path in lists.items():
        if name == split.name:
            members[folder] = {*map(_name_on, read_text(path).splitlines())} - {b""}
    return ImageSet(split, members)


def _name_on(line: str) -> bytes:
    """Return the name of a line's image. Some tools write its path, and then its annotation's."""
    path = _IMAGE.split(os.fsencode(line.strip(" \t\x1a").replace("\\", "/")))[0]
    return path.rpartition(b"/")[2]
