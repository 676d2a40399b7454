"""Many strings in two arrays.

A forked worker copies every page of a Python list that it reads, by changing reference counts.
Arrays have none, and saved ones are mapped, so all ranks and workers share one copy.
"""

from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class PackedStrings:
    text: NDArray[np.uint8]
    bounds: NDArray[np.int64]

    @classmethod
    def pack(cls, strings: Iterable[bytes]) -> Self:
        text, bounds = bytearray(), array("q", [0])
        for string in strings:
            text += string
            bounds.append(len(text))
        return cls(np.frombuffer(text, np.uint8), np.frombuffer(bounds, np.int64))

    @classmethod
    def load(cls, stem: Path) -> Self:
        return cls(map_array(f"{stem}.text.npy"), map_array(f"{stem}.bounds.npy"))

    def save(self, stem: Path) -> None:
        np.save(f"{stem}.text.npy", self.text)
        np.save(f"{stem}.bounds.npy", self.bounds)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, index: int) -> bytes:
        return self.text[self.bounds[index] : self.bounds[index + 1]].tobytes()

    def __iter__(self) -> Iterator[bytes]:
        return (self[index] for index in range(len(self)))


def map_array(path: str | Path) -> NDArray[Any]:
    # A plain view, since np.memmap runs Python code on every slice.
    return np.asarray(np.load(path, mmap_mode="r"))
