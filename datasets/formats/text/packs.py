"""Pack documents into rows of a fixed length. A sample is then a row."""

import tempfile
from array import array
from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from feedbench.datasets import storage
from feedbench.datasets.codecs.tokens import Ids
from feedbench.datasets.fields import Record
from feedbench.datasets.source import Blocks, Dataset, Read, Source
from feedbench.datasets.stores.link import Link

_PACKED_TOGETHER = 1000


@dataclass(frozen=True)
class Tails:
    """The later pieces of long documents. Piece i is from the row `owners[i]`.

    Their ids are kept in a mapped file, or a book would be tokenized again for each of its pieces.
    """

    ids: NDArray[np.int64]
    bounds: NDArray[np.int64]
    owners: NDArray[np.int64]

    def __getitem__(self, piece: int) -> Ids:
        return self.ids[self.bounds[piece] : self.bounds[piece + 1]]


@dataclass(kw_only=True)
class Packs(Source):
    """Pack i holds the `members` from `bounds[i]` up to `bounds[i + 1]`, as rows of `documents`.

    A document that is longer than a pack is cut into pieces. Its row number stands for the first
    piece, and a negative member, -1 - n, for the later piece `tails[n]`.
    """

    must_stream = True

    documents: Source
    members: NDArray[np.int64]
    bounds: NDArray[np.int64]
    streamed: Blocks
    tails: Tails

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def _rows(self, first: int, stop: int) -> NDArray[np.int64]:
        return self.members[self.bounds[first] : self.bounds[stop]]

    def _document_rows(self, first: int, stop: int) -> NDArray[np.int64]:
        rows = self._rows(first, stop).copy()
        rows[rows < 0] = self.tails.owners[-1 - rows[rows < 0]]
        return rows

    def _record(self, index: int, read: Read) -> Record:
        rows = self._rows(index, index + 1).tolist()
        pieces = [read(row)["document"] if row >= 0 else self.tails[-1 - row] for row in rows]
        return {"documents": pieces}

    def read(self, index: int) -> Record:
        return self._record(index, self.documents.read)

    def fetch(self, first: int, stop: int, link: Link) -> Read:
        rows = self._document_rows(first, stop)
        read = self.documents.fetch(int(rows.min()), int(rows.max()) + 1, link)
        return lambda index: self._record(index, read)

    def blocks(self) -> Blocks:
        return self.streamed

    def decoding_marks(self) -> list[str]:
        return self.documents.decoding_marks() + (["tails"] if len(self.tails.owners) else [])

    def keys(self, index: int) -> list[str]:
        return self.documents.keys(int(self._document_rows(index, index + 1)[0]))

    def locate(self, index: int) -> str:
        row = int(self._document_rows(index, index + 1)[0])
        return f"{self.documents.locate(row)}, or one packed with it"

    def files(self) -> Iterator[bytes]:
        return self.documents.files()

    def files_read(self) -> Iterator[bytes]:
        return self.documents.files_read()


def packed(dataset: Dataset, documents: Iterable[Ids], room: int) -> Packs:
    """Pack by best fit, longest first. A pack stays inside a block, so one request brings it.

    `documents` yields each sample's token ids.
    """
    blocks, source = dataset.blocks(), dataset.source
    assert blocks
    lengths, tails = _cut(dataset, documents, room)
    packs: list[list[int]] = []
    starts = [0]
    for first, stop in pairwise(blocks.starts.tolist()):
        for at in range(first, stop, _PACKED_TOGETHER):
            samples = range(at, min(stop, at + _PACKED_TOGETHER))
            rows = [*map(dataset.row, samples)]
            own = range(*np.searchsorted(tails.owners, [rows[0], rows[-1] + 1]))
            members = rows + [-1 - tail for tail in own]
            sizes = [lengths[sample] for sample in samples] + [len(tails[tail]) for tail in own]
            packs += [[members[each] for each in pack] for pack in _best_fit(sizes, room)]
        starts.append(len(packs))
    return Packs(
        format=source.format,
        origin=source.origin,
        access=source.access,
        chosen=source.chosen,
        split=source.split,
        documents=source,
        tails=tails,
        members=np.array([row for pack in packs for row in pack], np.int64),
        bounds=np.cumsum([0, *map(len, packs)]),
        streamed=blocks.moved_to(np.array(starts)),
    )


def _cut(dataset: Dataset, documents: Iterable[Ids], room: int) -> tuple["array[int]", Tails]:
    """Return the length of each document's first piece, and the other pieces."""
    lengths, owners, bounds = array("q"), array("q"), array("q", [0])
    folder = Path(tempfile.gettempdir())
    with tempfile.TemporaryFile() as file:
        for sample, ids in enumerate(documents):
            lengths.append(min(len(ids), room))
            if len(ids) > room:
                storage.require_room(folder, 8 * len(ids), "packing long documents", "TMPDIR")
            for start in range(room, len(ids), room):
                file.write((piece := ids[start : start + room].astype(np.int64)).data)
                owners.append(dataset.row(sample))
                bounds.append(bounds[-1] + len(piece))
        file.flush()
        spooled = np.asarray(np.memmap(file, np.int64, "r")) if owners else np.empty(0, np.int64)
    return lengths, Tails(spooled, np.array(bounds, np.int64), np.array(owners, np.int64))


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
