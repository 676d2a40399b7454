"""Read the rows of Parquet or Arrow files as samples. A row group is read as a whole."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from feedbench.datasets import fields
from feedbench.datasets.codecs import tokens
from feedbench.datasets.errors import UNREADABLE, shown
from feedbench.datasets.formats.columnar import groups
from feedbench.datasets.formats.columnar.groups import Absent, Group, TableFile
from feedbench.datasets.source import Blocks, Read, Source
from feedbench.datasets.stores.link import Link


@dataclass(kw_only=True)
class Columns(Source):
    """Group i holds samples `starts[i]` up to `starts[i + 1]`. Only `wanted` is read."""

    must_stream = True

    names: list[str]
    wanted: list[str]
    document: str | None
    paths: list[bytes]
    groups: list[tuple[TableFile, Group]] = field(default_factory=list)
    starts: list[int] = field(default_factory=lambda: [0])
    # `read` keeps its latest group, or that group's error, for the next row.
    _latest: tuple[int, Read | Exception] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_latest": None}

    def __len__(self) -> int:
        return self.starts[-1]

    def _group_of(self, index: int) -> int:
        return bisect_right(self.starts, index) - 1

    def read(self, index: int) -> fields.Record:
        group, latest = self._group_of(index), self._latest
        if not latest or latest[0] != group:
            self._latest = latest = None  # Free the old group before reading the next.
            try:
                latest = group, self.fetch(self.starts[group], self.starts[group + 1], Link())
            except ValueError as error:
                latest = group, ValueError(str(error))  # A traceback would keep the data alive.
            self._latest = latest
        if isinstance(latest[1], Exception):
            raise latest[1]
        return latest[1](index)

    def fetch(self, first: int, stop: int, link: Link) -> Read:
        # Take over the group that `read` has kept, or it would be in memory twice.
        latest, self._latest = self._latest, None
        if latest and latest[0] == self._group_of(first) and not isinstance(latest[1], Exception):
            return latest[1]
        del latest
        columns = self._columns(self.wanted, first, stop, link)

        def record(index: int) -> fields.Record:
            row = {name: _present(own[index - first]) for name, own in columns.items()}
            if not self.document:
                return self.record(row)
            if row[self.document] is None:
                raise ValueError(f"expected text in {self.document!r}, but it is null")
            return {"document": tokens.with_mask(row[self.document], row.get(tokens.MASK_KEY))}

        return record

    def _columns(self, names: list[str], first: int, stop: int, link: Link) -> dict[str, list[Any]]:
        group = self._group_of(first)
        rows = range(first - self.starts[group], stop - self.starts[group])
        return groups.read(*self.groups[group], names, rows, link)

    def _labels(self, first: int, stop: int) -> list[Any]:
        """Return the rows' labels as a record has them, reading no other column."""
        if not (name := (fields.keys_by_field(tuple(self.wanted)) | self.chosen).get("label")):
            return [fields.NO_LABEL] * (stop - first)
        stored = self._columns([name], first, stop, Link())[name]

        def label_for(value: Any) -> Any:
            return self.record({name: value}).get("label", fields.NO_LABEL)

        known = {each: label_for(each) for each in {v for v in stored if isinstance(v, int | str)}}
        return [known[each] if isinstance(each, int | str) else label_for(each) for each in stored]

    def labels_in(self, first: int, stop: int) -> list[int]:
        return [fields.label_of({"label": each}) for each in self._labels(first, stop)]

    def stored_labels(self) -> Iterator[Any]:
        for first, stop in pairwise(self.starts):
            try:
                yield from set(self._labels(first, stop)) if stop > first else ()
            except UNREADABLE:
                continue  # The error is reported when the samples are read.

    def serves_single_samples(self) -> bool:
        return False

    def decoding_marks(self) -> list[str]:
        return super().decoding_marks() + [name for name in self.wanted if name == tokens.MASK_KEY]

    def blocks(self) -> Blocks:
        decoded = np.array([group.decoded_bytes for _, group in self.groups], np.int64)
        encoded = np.array([group.encoded_bytes for _, group in self.groups], np.int64)
        starts = np.array(self.starts)
        return Blocks(starts, decoded, stored=encoded).moved_to(starts)

    def keys(self, index: int) -> list[str]:
        return self.names

    def locate(self, index: int) -> str:
        group = self._group_of(index)
        file, own = self.groups[group]
        return f"{shown(file.path)}, row {index - self.starts[group - own.number]}"

    def files(self) -> Iterator[bytes]:
        return iter(self.paths)


def _present(value: Any) -> Any:
    if isinstance(value, Absent):
        raise ValueError(f"expected a file's bytes, but it holds only the path {value.path}")
    return value
