"""Images or audio in class folders, or in one flat folder."""

import numpy as np

from feedbench.datasets.errors import shown
from feedbench.datasets.formats.file_table import FileTable
from feedbench.datasets.source import Found


def scan(found: Found, kind: str) -> FileTable:
    """A file's class is the first folder under the root; loose files are a class of their own."""
    names = found.files[kind]
    classes: dict[bytes, int] = {}
    folders = (name[: name.find(b"/") + 1] for name in names)
    labels = (classes.setdefault(folder, len(classes)) for folder in folders)
    return FileTable(
        format=f"{kind}-folder",
        root=found.root,
        columns={kind: names},
        labels=np.fromiter(labels, np.int32, len(names)),
        classes=[shown(folder[:-1]) or "." for folder in classes],
    )
