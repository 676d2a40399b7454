"""Images in class folders, or in one flat folder."""

import json
import os
from array import array
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from feedbench.datasets import images, listing
from feedbench.datasets.errors import DatasetError
from feedbench.datasets.packed import PackedStrings, map_array

SUFFIXES = tuple(
    f".{each}" for each in "jpg jpeg jpe jfif png webp bmp tif tiff gif ppm pgm".split()
)
_MANIFEST = "feedbench-index.json"


@dataclass(frozen=True)
class ImageFolder:
    root: str
    classes: list[str]
    names: PackedStrings
    labels: NDArray[np.int32]

    @classmethod
    def open(cls, data: str) -> Self:
        """Map an index that `save` wrote, or else list a folder or a glob."""
        folder = Path(data)
        if not os.path.isfile(folder / _MANIFEST):
            return cls._scan(data)
        return cls(
            **json.loads((folder / _MANIFEST).read_text()),
            names=PackedStrings.load(folder / "names"),
            labels=map_array(folder / "labels.npy"),
        )

    @classmethod
    def _scan(cls, data: str) -> Self:
        paths = listing.expand(data)
        root = os.path.commonpath(paths)
        root = os.path.join(root if os.path.isdir(root) else os.path.dirname(root), "")
        classes: dict[str, int] = {}
        labels = array("i")
        ignored: Counter[str] = Counter()

        def image_names() -> Iterator[bytes]:
            for path in listing.walk(paths):
                name = path[len(root) :]
                if not name.lower().endswith(SUFFIXES):
                    ignored[os.path.splitext(name)[1] or "no suffix"] += 1
                    continue
                folder = name.partition(os.sep)[0] if os.sep in name else ""
                labels.append(classes.setdefault(folder, len(classes)))
                yield os.fsencode(name)

        names = PackedStrings.pack(image_names())
        if not labels:
            found = ", ".join(f"{count} {suffix}" for suffix, count in ignored.most_common(4))
            raise DatasetError(
                f"{data} holds no images: expected {', '.join(SUFFIXES)}; "
                f"found {found or 'no file'}"
            )
        return cls(root, list(classes), names, np.frombuffer(labels, np.int32))

    def save(self, folder: Path) -> None:
        folder.mkdir()
        self.names.save(folder / "names")
        np.save(folder / "labels.npy", self.labels)
        (folder / _MANIFEST).write_text(json.dumps({"root": self.root, "classes": self.classes}))

    def __len__(self) -> int:
        return len(self.labels)

    def path(self, index: int) -> bytes:
        return os.fsencode(self.root) + self.names[index]

    def select(self, indices: NDArray[np.int64]) -> Self:
        names = PackedStrings.pack(self.names[index] for index in indices)
        return type(self)(self.root, self.classes, names, self.labels[indices])

    def faults(self, thorough: bool) -> dict[int, str]:
        """What is wrong with each bad file, by index."""

        def check(first: int) -> dict[int, str]:
            indices = range(first, min(first + 64, len(self)))
            found = {index: images.find_fault(self.path(index), thorough) for index in indices}
            return {index: fault for index, fault in found.items() if fault}

        with ThreadPoolExecutor() as pool:
            return dict(
                item for part in pool.map(check, range(0, len(self), 64)) for item in part.items()
            )
