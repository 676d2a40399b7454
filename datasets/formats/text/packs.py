"""Pack documents into rows of a fixed length. A sample is then a row."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from feedbench.datasets.fields import Record
from feedbench.datasets.source import Blocks, Dataset, Read, Source
from feedbench.datasets.stores.link import Link

_PACKED_TOGETHER = 1000


@dataclass(kw_only=True)
class Packs(Source):
    """Pack i holds the `members` from `bounds[i]` up to `bounds[i + 1]`, as rows of `documents`."""

    must_stream = True

    documents: Source
    members: NDArray[np.int64]
    bounds: NDArray[np.int64]
    streamed: Blocks

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def _rows(self, first: int, stop: int) -> NDArray[np.int64]:
        return self.members[self.bounds[first] : self.bounds[stop]]

    def _record(self, index: int, read: Read) -> Record:
        rows = self._rows(index, index + 1).tolist()
        return {"documents": [read(row)["document"] for row in rows]}

    def read(self, index: int) -> Record:
        return self._record(index, self.documents.read)

    def fetch(self, first: int, stop: int, link: Link) -> Read:
        rows = self._rows(first, stop)
        read = self.documents.fetch(int(rows.min()), int(rows.max()) + 1, link)
        return lambda index: self._record(index, read)

    def blocks(self) -> Blocks:
        return self.streamed

    def keys(self, index: int) -> list[str]:
        return self.documents.keys(int(self.members[self.bounds[index]]))

    def locate(self, index: int) -> str:
        return (
            f"{self.documents.locate(int(self.members[self.bounds[index]]))}, or one packed with it"
        )

    def files(self) -> Iterator[bytes]:
        return self.documents.files()

    def files_read(self) -> Iterator[bytes]:
        return self.documents.files_read()


def packed(dataset: Dataset, lengths: NDArray[np.int64], room: int) -> Packs:
    """Pack by best fit, longest first. A pack stays inside a block, so one request brings it."""
    blocks, source = dataset.blocks(), dataset.source
    assert blocks
    packs: list[list[int]] = []
    starts = [0]
    for first, stop in pairwise(blocks.starts.tolist()):
        for at in range(first, stop, _PACKED_TOGETHER):
            own = _best_fit(lengths[at : min(stop, at + _PACKED_TOGETHER)].tolist(), room)
            packs += [[dataset.row(at + each) for each in pack] for pack in own]
        starts.append(len(packs))
    return Packs(
        format=source.format,
        origin=source.origin,
        access=source.access,
        chosen=source.chosen,
        documents=source,
        members=np.array([row for pack in packs for row in pack], np.int64),
        bounds=np.cumsum([0, *map(len, packs)]),
        streamed=blocks.moved_to(np.array(starts)),
    )


def _best_fit(lengths: list[int], room: int) -> list[list[int]]:
    packs: list[list[int]] = []
    spare: list[tuple[int, int]] = []  # The room left in each pack, least first, and its number.
    for item in sorted(range(len(lengths)), key=lambda item: -lengths[item]):
        if (at := bisect_left(spare, (lengths[item], 0))) < len(spare):
            left, pack = spare.pop(at)
        else:
            left, pack = room, len(packs)
            packs.append([])
        packs[pack].append(item)
        insort(spare, (left - lengths[item], pack))
    return packs
