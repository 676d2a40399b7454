"""Store many strings in two arrays.

A forked worker copies every page of a Python list that it reads, by changing reference counts.
Arrays have none, and saved ones are mapped, so all ranks and workers share one copy.
"""

from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class PackedStrings:
    text: NDArray[np.uint8]
    bounds: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, index: int) -> bytes:
        return self.text[self.bounds[index] : self.bounds[index + 1]].tobytes()

    def __iter__(self) -> Iterator[bytes]:
        text = self.text.data
        return (bytes(text[start:stop]) for start, stop in pairwise(self.bounds.data))


class Packer:
    def __init__(self) -> None:
        self._text, self._bounds = bytearray(), array("q", [0])

    def add(self, string: bytes) -> None:
        self._text += string
        self._bounds.append(len(self._text))

    def packed(self) -> PackedStrings:
        text = np.frombuffer(self._text, np.uint8)
        return PackedStrings(text, np.frombuffer(self._bounds, np.int64))


def pack(strings: Iterable[bytes]) -> PackedStrings:
    packer = Packer()
    for string in strings:
        packer.add(string)
    return packer.packed()
