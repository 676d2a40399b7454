"""Record each batch's sample ids and, if `thorough`, a hash of each sample. Written by a rank.

The command reads it back. Ids are copied, since a tensor kept from a worker holds a descriptor.
"""

import marshal
import os
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from feedbench.measure.rank import batch
from feedbench.model.deliveries import MAX_SAMPLES, Delivery
from feedbench.model.nests import SCALARS, children, fields

_MAX_FIELDS = 16
_FLUSH_S = 0.5
_LARGE_BYTES = 1024


class DeliveryLog:
    def __init__(self, scratch: str, rank: int, id_key: str, thorough: bool) -> None:
        self._path = _path(scratch, rank)
        self._id_key = id_key
        self._thorough = thorough
        self._pending: list[tuple[Any, ...]] = []
        self._flush_at = 0.0
        self._room = MAX_SAMPLES

    def note(self, epoch: int, found: Any, samples: int, indices: list[int] | None = None) -> None:
        if self._room <= 0:
            return
        ids = self._ids(found, samples)
        self._room -= samples if ids or self._thorough else MAX_SAMPLES
        digested = _digested(found, samples, self._id_key) if self._thorough else (0, {}, [])
        self._pending.append((epoch, samples, ids, *digested, indices))
        if self._room <= 0 or self._thorough or time.monotonic() > self._flush_at:
            self.flush()

    def flush(self) -> None:
        with self._path.open("ab") as file:
            file.write(marshal.dumps(self._pending))
        self._pending, self._flush_at = [], time.monotonic() + _FLUSH_S

    def _ids(self, found: Any, samples: int) -> list[Any] | None:
        columns = [found.get(self._id_key)] if type(found) is dict else [None]
        if columns[0] is None:
            columns = [value for name, value in fields(found) if name == self._id_key]
        ids = [each for column in columns for each in _plain_column(column)]
        return ids if len(ids) == samples else None


def _plain_column(column: Any) -> list[Any]:
    if isinstance(column, list | tuple):
        return [each for item in column for each in _plain_column(item)]
    if type(column) in (int, str, bytes, float):
        return [column]
    if (array := _as_array(column)) is None:
        return [str(column)]  # A path or a UUID, say.
    items = array.tolist() if array.ndim else [array.item()]
    if array.ndim == 1 and array.dtype.kind in "iu":
        return items
    return [each if type(each) in (int, str, bytes, float) else str(each) for each in items]


def _as_array(value: Any) -> Any:
    if type(value).__name__ == "ndarray":
        return value
    import numpy as np  # Not at the top: the loader's module may set its thread counts first.

    if isinstance(value, np.generic):
        return np.asarray(value)  # Asking for its interface makes Python's own tables grow.
    try:
        if hasattr(value, "is_shared"):  # torch, where NumPy lacks bfloat16.
            value = value.detach().cpu()
            value = value.float() if "bfloat" in str(value.dtype) else value
        if hasattr(value, "numpy"):
            return np.asarray(value.numpy())
        return np.asarray(value) if hasattr(value, "__array_interface__") else None
    except (TypeError, ValueError, RuntimeError):
        return None


def _digested(found: Any, samples: int, id_key: str) -> tuple[int, dict[str, list[int]], list[str]]:
    size_bytes, noisy = 0, []
    digests: dict[str, list[int]] = {}
    for name, column in _columns(found, samples, id_key):
        rows = column if isinstance(column, list | tuple) else _as_array(column)
        if rows is None:
            continue
        if not getattr(rows, "ndim", 1) or len(rows) != samples or len(digests) >= _MAX_FIELDS:
            size_bytes += getattr(rows, "nbytes", 0)
            continue
        contents = [_content(row) for row in rows]
        size_bytes += sum(len(each) for each, _ in contents)
        digests[name] = [zlib.crc32(each) << 32 | zlib.adler32(each[:4096]) for each, _ in contents]
        noisy += [name] * any(could for _, could in contents)
    return size_bytes, digests, noisy


def _columns(found: Any, samples: int, id_key: str) -> Iterator[tuple[str, Any]]:
    if isinstance(found, list) and len(found) == samples and batch.holds_samples(found, samples):
        by_field = zip(*[list(fields(sample)) for sample in found], strict=False)
        columns = [(cells[0][0], [value for _, value in cells]) for cells in by_field]
    elif isinstance(found, tuple) and all(isinstance(part, list | tuple) for part in found):
        columns = [(None, part) for part in found]
    else:
        columns = list(fields(found))
    names = [str(at if name is None else name) for at, (name, _) in enumerate(columns)]
    for at, (name, (_, column)) in enumerate(zip(names, columns, strict=True)):
        if name != id_key:
            yield name if names.count(name) == 1 else f"{name} {at}", column


def _content(value: Any) -> tuple[bytes, bool]:
    """Return a value's bytes, and whether augmentation could change it: floats, or an image."""
    if isinstance(value, SCALARS):
        return value if type(value) is bytes else repr(value).encode(), isinstance(value, float)
    if isinstance(value, list | tuple) and isinstance(next(iter(value), 0), int | float | str):
        return repr(value).encode(), isinstance(next(iter(value), 0), float)
    if (inner := children(value)) is not None:
        parts = [_content(each) for _, each in inner]
        return b"".join(part for part, _ in parts), any(could for _, could in parts)
    if (array := _as_array(value)) is None:
        return b"", False
    if array.dtype.hasobject:
        return _content(array.tolist())
    is_image = array.dtype == "uint8" and array.nbytes > _LARGE_BYTES
    return array.tobytes(), array.dtype.kind == "f" or is_image


def read(scratch: str, rank: int) -> list[Delivery]:
    deliveries: list[Delivery] = []
    if os.path.exists(path := _path(scratch, rank)):
        with path.open("rb") as file:
            try:
                while True:
                    deliveries += map(Delivery._make, marshal.load(file))
            except (EOFError, ValueError, TypeError):  # The end, or where the rank was killed.
                pass
    return deliveries


def _path(scratch: str, rank: int) -> Path:
    return Path(scratch, f"deliveries{rank}")
