"""Images or audio in class folders, or in one flat folder."""

import numpy as np

from feedbench.datasets.errors import shown
from feedbench.datasets.formats.file_table import FileTable
from feedbench.datasets.source import Found

_SPLITS = {b"train", b"training", b"val", b"valid", b"validation", b"dev", b"test", b"testing"}


def scan(found: Found, kind: str) -> FileTable:
    """A file's class is its first folder under the root, or under a split such as `train`.

    Classes are numbered in the order of their names. Loose files are a class of their own.
    """
    names = found.files[kind]
    seen: dict[bytes, int] = {}
    splits: set[bytes] = set()

    def class_of(name: bytes) -> int:
        folders = name.split(b"/", 2)[:-1]
        if len(folders) > 1 and folders[0].lower() in _SPLITS:
            splits.add(folders.pop(0))
        return seen.setdefault(folders[0] if folders else b".", len(seen))

    labels = np.fromiter(map(class_of, names), np.int32, len(names))
    classes = sorted(seen)
    numbers = np.argsort([seen[name] for name in classes]).astype(np.int32)
    joined = " and ".join(map(shown, sorted(splits)))
    return FileTable(
        format=f"{kind}-folder",
        root=found.root,
        columns={kind: names},
        labels=numbers[labels],
        classes=list(map(shown, classes)),
        remarks=[f"{joined} are read as one. Name a split's folder to read it alone."]
        * (len(splits) > 1),
    )
