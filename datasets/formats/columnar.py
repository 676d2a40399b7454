"""Index Parquet and Arrow files, as Hugging Face writes them. A row group is read as a whole."""

import json
import os
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedbench.datasets import fields
from feedbench.datasets.errors import UNREADABLE, DatasetError, cause, check_size, shown
from feedbench.datasets.formats.shards import missing_shards, splits_read_as_one
from feedbench.datasets.found import Found
from feedbench.datasets.source import Blocks, Read, Source
from feedbench.datasets.stores import files
from feedbench.datasets.stores.link import Link, Ranges
from feedbench.model.errors import nearest

_ARROW_FILE = b"ARROW1\0\0"  # After this, the file format is the stream format with a footer.


class _Group(NamedTuple):
    """A row group or record batch: its number in its file, and the offset and size of its parts."""

    number: int
    rows: int
    decoded_bytes: int
    spans: list[tuple[int, int]]


class _File(NamedTuple):
    """`header` is what a group cannot be read without: Parquet's footer, or Arrow's schema."""

    path: bytes
    size: int
    header: Any


@dataclass(kw_only=True)
class Columns(Source):
    """Group i holds samples `starts[i]` up to `starts[i + 1]`. It reads `wanted` columns."""

    must_stream = True

    names: list[str]
    wanted: list[str]
    document: str | None
    paths: list[bytes]
    groups: list[tuple[_File, _Group]] = field(default_factory=list)
    starts: list[int] = field(default_factory=lambda: [0])
    _latest: tuple[int, Read] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_latest": None}

    def __len__(self) -> int:
        return self.starts[-1]

    def _group_of(self, index: int) -> int:
        return bisect_right(self.starts, index) - 1

    def read(self, index: int) -> fields.Record:
        group, latest = self._group_of(index), self._latest
        if not latest or latest[0] != group:
            latest = self._latest = (
                group,
                self.fetch(self.starts[group], self.starts[group + 1], Link()),
            )
        return latest[1](index)

    def fetch(self, first: int, stop: int, link: Link) -> Read:
        group = self._group_of(first)
        with _as_damage():
            table = self._table(group, self.wanted, link).slice(
                first - self.starts[group], stop - first
            )
            columns = {name: _values(table[name]) for name in self.wanted}
        if self.document:
            documents = columns[self.document]
            return lambda index: {"document": _present(documents[index - first], self.document)}
        return lambda index: self.record(
            {name: _present(own[index - first]) for name, own in columns.items()}
        )

    def _table(self, group: int, names: list[str], link: Link) -> Any:
        file, own = self.groups[group]
        check_size(own.decoded_bytes, "a row group")
        if self.format == "arrow":
            stream = pa.ipc.open_stream(file.header + link.get(file.path, *own.spans[0]))
            [*_, batch] = stream
            batch.validate(full=True)  # Its offsets are trusted otherwise.
            return pa.Table.from_batches([batch])
        fetched = Ranges(np.array(own.spans, np.int64).reshape(-1, 2), partial(link.get, file.path))
        content = files.RangeFile(file.size, fetched.read)
        reader = pq.ParquetFile(content, metadata=file.header, pre_buffer=False)
        return reader.read_row_group(own.number, names, use_threads=False)

    def stored_labels(self) -> Iterator[Any] | None:
        name = (fields.keys_by_field(tuple(self.wanted)) | self.chosen).get("label")
        return self._labels(name) if name and not self.is_remote else None

    def _labels(self, name: str) -> Iterator[Any]:
        for group in range(len(self.groups)):
            try:
                with _as_damage():
                    labels = self._table(group, [name], Link())[name].to_pylist()
            except UNREADABLE:
                continue  # Reading its samples names the fault.
            yield from (self.record({name: label}).get("label") for label in set(labels))

    def blocks(self) -> Blocks:
        sizes = [group.decoded_bytes for _, group in self.groups]
        starts = np.array(self.starts)
        return Blocks(starts, np.array(sizes, np.int64)).moved_to(starts)

    def keys(self, index: int) -> list[str]:
        return self.names

    def locate(self, index: int) -> str:
        group = self._group_of(index)
        file, own = self.groups[group]
        return f"{shown(file.path)}, row {index - self.starts[group - own.number]}"

    def files(self) -> Iterator[bytes]:
        return iter(self.paths)


class _Absent(NamedTuple):
    """An image or a clip of which the table holds only the path."""

    path: str


def _present(value: Any, needed: str | None = None) -> Any:
    if isinstance(value, _Absent):
        raise ValueError(f"expected a file's bytes, but it holds only the path {value.path}")
    if value is None and needed:
        raise ValueError(f"expected text in {needed!r}, but it is null")
    return value


def _values(column: Any) -> list[Any]:
    array, kind = column.combine_chunks(), column.type
    if isinstance(kind, pa.BaseExtensionType):  # Hugging Face's Array2D and the like.
        array, kind = array.storage, kind.storage_type
    if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        stored = (each or {} for each in array.to_pylist())
        return [each.get("bytes") or _Absent(str(each.get("path"))) for each in stored]
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind)
    if is_list and pa.types.is_primitive(kind.value_type) and not array.null_count:
        flat = array.values.to_numpy(zero_copy_only=False)
        return [flat[start:stop] for start, stop in pairwise(array.offsets.to_pylist())]
    return [np.array(each) if isinstance(each, list) else each for each in array.to_pylist()]


@contextmanager
def _as_damage() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise ValueError(f"it is damaged or cut short: {' '.join(str(error).split())}") from None


def scan(found: Found, kind: str) -> Columns:
    paths = found.paths(kind)
    # `Dataset.map` leaves its results in cache files beside the data.
    caches = [path for path in paths if os.path.basename(path).startswith(b"cache-")]
    paths = [path for path in paths if path not in caches] or paths
    schemas = list(found.each(partial(_attempt, kind), paths, at_once=8))
    sound = [each for each in schemas if not isinstance(each, str)]
    damage = [each for each in schemas if isinstance(each, str)]
    if not sound:
        raise DatasetError(damage[0])
    schema = sound[0].schema
    document, wanted = _choose_columns(schema, found, sound[0].file.path)
    source = Columns(format=kind, names=schema.names, wanted=wanted, document=document, paths=paths)
    source.damage, source.missing = damage, missing_shards(paths)
    source.classes = _class_names(
        schema, (fields.keys_by_field(tuple(wanted)) | found.hints.keys).get("label")
    )
    source.remarks += splits_read_as_one(found, paths)
    if caches and caches != paths:
        source.remarks.append(f"Left out, as the cache of a map: {shown(caches[0])}.")
    if "objects" in schema.names and not document:
        source.remarks.append(
            f"The boxes under `objects` in {shown(paths[0])} are not read, "
            "since their form is not stated."
        )
    for file, its_schema, groups in sound:
        if lacking := [name for name in wanted if name not in its_schema.names]:
            source.damage.append(
                f"{shown(file.path)}: expected a column {lacking[0]!r}, as in the others"
            )
            continue
        for group in _row_groups(file.header, wanted) if kind == "parquet" else groups:
            source.groups.append((file, group))
            source.starts.append(source.starts[-1] + group.rows)
    return source


def _choose_columns(schema: Any, found: Found, path: bytes) -> tuple[str | None, list[str]]:
    """Return the column of documents, if those are its samples, and all the columns to read."""
    names, chosen = schema.names, found.hints.keys
    for name, key in chosen.items():
        if key not in names:
            raise DatasetError(
                f"--field {name}={key}: {shown(path)} has no such column. {nearest(key, names)}"
            )
    keys = fields.keys_by_field(tuple(names)) | chosen
    if "document" in found.wanted or not (found.wanted or keys.keys() & {*fields.MEDIA}):
        document = chosen.get("text") or fields.document_key(names)
        return document, [document] if document else []
    sides = [name for name in names if name in ("height", "width")]
    return None, list(dict.fromkeys([*keys.values(), *sides]))


def _class_names(schema: Any, column: str | None) -> list[str] | None:
    try:
        names = json.loads(schema.metadata[b"huggingface"])["info"]["features"][column]["names"]
        return [*map(str, names)] or None
    except (TypeError, LookupError, ValueError, RecursionError):
        return None


class _Opened(NamedTuple):
    file: _File
    schema: Any
    batches: list[_Group]  # Of an Arrow file.


def _attempt(kind: str, path: bytes) -> _Opened | str:
    try:
        with _as_damage():
            return _open_parquet(path) if kind == "parquet" else _open_arrow(path)
    except UNREADABLE as error:
        return f"{shown(path)}: expected a whole {kind.title()} file, but {cause(error)}"


def _open_parquet(path: bytes) -> _Opened:
    size = files.size(path)
    if size < 12 or files.get(path, size - 4, 4) != b"PAR1":
        start = files.head(path, 16)
        why = "as when its writer was stopped or its copy cut short"
        raise ValueError(
            f"it has no footer, {why}" if start[:4] == b"PAR1" else f"it starts with {start!r}"
        )
    reader = pq.ParquetFile(files.RangeFile(size, partial(files.get, path)))
    # Damage to a footer's later parts shows only when they are read.
    list(_row_groups(reader.metadata, reader.schema_arrow.names))
    return _Opened(_File(path, size, reader.metadata), reader.schema_arrow, [])


def _row_groups(metadata: Any, wanted: list[str]) -> Iterator[_Group]:
    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)
        chunks = [
            chunk
            for chunk in map(group.column, range(group.num_columns))
            if any(f"{chunk.path_in_schema}.".startswith(f"{name}.") for name in wanted)
        ]
        spans = [
            (each.dictionary_page_offset or each.data_page_offset, each.total_compressed_size)
            for each in chunks
        ]
        yield _Group(
            number,
            max(0, group.num_rows),
            sum(each.total_uncompressed_size for each in chunks),
            spans,
        )


def _open_arrow(path: bytes) -> _Opened:
    start = len(_ARROW_FILE) * (files.head(path, len(_ARROW_FILE)) == _ARROW_FILE)
    with files.opened(path) if files.is_url(path) else pa.memory_map(os.fsdecode(path)) as file:
        file.seek(start)
        stream = pa.ipc.open_stream(file)
        ends, rows = [file.tell()], []
        for batch in stream:
            ends.append(file.tell())
            rows.append(batch.num_rows)
    # Dictionaries come with the first batch, which then belongs to the header of the rest.
    has_dictionary = bool(rows) and "dictionary<" in str(stream.schema.types)
    header = files.get(path, start, ends[has_dictionary] - start)
    groups = [
        _Group(number, count, stop - at, [(at, stop - at)])
        for number, (count, (at, stop)) in enumerate(zip(rows, pairwise(ends), strict=True))
    ]
    return _Opened(_File(path, ends[-1], header), stream.schema, groups)
