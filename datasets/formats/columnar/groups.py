"""Decode a row group of Parquet, or a record batch of Arrow, within a bound on memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedbench.datasets.errors import MAX_SAMPLE_BYTES, check_size
from feedbench.datasets.stores import files
from feedbench.datasets.stores.link import Link, Ranges

_BATCH_BYTES = 2**25  # A row group is decoded in batches of at most this size.
_MOST_BATCH_ROWS = 2**13
_PAGE_BUFFER = 2**20


class Group(NamedTuple):
    """A row group or record batch, with its number in its file.

    `encoded_bytes` is its size once decompressed. A run or a dictionary can make it far larger
    once decoded, and `decoded_bytes` is as much of that as the file's index shows.
    """

    number: int
    rows: int
    encoded_bytes: int
    decoded_bytes: int
    span: tuple[int, int] = (0, 0)  # A record batch's offset and size.


class TableFile(NamedTuple):
    """`header` is what a group cannot be read without: Parquet's footer, or Arrow's schema."""

    path: bytes
    size: int
    header: Any


class Absent(NamedTuple):
    """An image or a clip of which the table holds only the path."""

    path: str


def read(
    file: TableFile, group: Group, names: list[str], rows: range, link: Link
) -> dict[str, list[Any]]:
    """Return the values of those columns, in those rows of the group."""
    check_size(group.decoded_bytes, "a row group")
    columns: dict[str, list[Any]] = {name: [] for name in names}
    repeated: dict[Any, Any] = {}
    first = decoded_bytes = 0
    batches = _arrow_batches if isinstance(file.header, bytes) else _parquet_batches
    with as_damage():
        for batch in batches(file, group, names, link):
            wanted = batch.slice(max(0, rows.start - first), rows.stop - max(first, rows.start))
            for name in names:
                values = _values(wanted[name])
                decoded_bytes += sum(map(_size_of, values))
                if decoded_bytes > 2 * group.decoded_bytes:  # Then values repeat: hold each once.
                    values = [_shared(each, repeated) for each in values]
                columns[name] += values
            if decoded_bytes > MAX_SAMPLE_BYTES:
                raise ValueError(
                    f"expected a row group of at most {MAX_SAMPLE_BYTES >> 30} GiB, but it decodes "
                    "to more. Write the file again with fewer rows in a group"
                )
            if (first := first + batch.num_rows) >= rows.stop:
                break
    return columns


def _size_of(value: Any) -> int:
    return len(value) if isinstance(value, str | bytes) else getattr(value, "nbytes", 0)


def _shared(value: Any, repeated: dict[Any, Any]) -> Any:
    return repeated.setdefault(value, value) if isinstance(value, str | bytes) else value


def _arrow_batches(file: TableFile, group: Group, names: list[str], link: Link) -> Iterator[Any]:
    [*_, batch] = pa.ipc.open_stream(file.header + link.get(file.path, *group.span))
    batch.validate(full=True)  # Otherwise Arrow trusts the stored offsets.
    yield batch


def _parquet_batches(file: TableFile, group: Group, names: list[str], link: Link) -> Iterator[Any]:
    chunks = chunks_of(file.header.row_group(group.number), names)
    read_at: files.ReadAt = partial(link.get, file.path)
    if not link.is_direct(file.path):
        read_at = Ranges(np.array([*map(_span_of, chunks)], np.int64).reshape(-1, 2), read_at).read
    content = files.RangeFile(file.size, read_at)

    def batches(rows: int, **options: Any) -> Iterator[Any]:
        options |= {"metadata": file.header, "pre_buffer": False, "buffer_size": _PAGE_BUFFER}
        reader = pq.ParquetFile(content, **options)
        return reader.iter_batches(rows, [group.number], names, use_threads=False)

    # Every row may repeat the longest value, which is no longer than all that is stored.
    longest = sum(each.total_uncompressed_size for each in chunks)
    is_delta_coded = any("DELTA_BYTE_ARRAY" in each.encodings for each in chunks)
    if longest > _BATCH_BYTES // 16 and not is_delta_coded:
        # That would make batches tiny. Only a dictionary's values can repeat, and a first row
        # brings the whole dictionary.
        paths = [each.path_in_schema for each in chunks]
        first = next(batches(1, read_dictionary=paths), None)
        longest = longest // max(1, group.rows) + (first.get_total_buffer_size() if first else 0)
    return batches(min(_MOST_BATCH_ROWS, max(1, _BATCH_BYTES // max(1, longest))))


def chunks_of(group: Any, names: list[str]) -> list[Any]:
    """Return the footer's entries for those columns of a row group. A nested one has several."""
    return [
        chunk
        for chunk in map(group.column, range(group.num_columns))
        if any(f"{chunk.path_in_schema}.".startswith(f"{name}.") for name in names)
    ]


def _span_of(chunk: Any) -> tuple[int, int]:
    return chunk.dictionary_page_offset or chunk.data_page_offset, chunk.total_compressed_size


def _values(array: Any) -> list[Any]:
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):  # Hugging Face's Array2D and the like.
        array, kind = array.storage, kind.storage_type
    if pa.types.is_dictionary(kind):  # Equal rows share one object, to save memory.
        distinct = _values(array.dictionary)
        return [None if index is None else distinct[index] for index in array.indices.to_pylist()]
    if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        stored = (each or {} for each in array.to_pylist())
        return [each.get("bytes") or Absent(str(each.get("path"))) for each in stored]
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind)
    if is_list and pa.types.is_primitive(kind.value_type) and not array.null_count:
        flat = array.values.to_numpy(zero_copy_only=False)
        return [flat[start:stop] for start, stop in pairwise(array.offsets.to_pylist())]
    return [np.array(each) if isinstance(each, list) else each for each in array.to_pylist()]


@contextmanager
def as_damage() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise ValueError(f"it is damaged or cut short: {' '.join(str(error).split())}") from None
