"""Find samples in named arrays: one sample, rows of them, or a flat list with offsets."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from feedbench.datasets import fields
from feedbench.datasets.codecs import images
from feedbench.datasets.errors import check_size

Arrays = Mapping[str, Any]

MAX_ROWS = 2**31
MAX_CHUNKS = 2**17
OFFSETS = ("offsets", "row_splits", "indptr", "ptr")


def layout_of(arrays: Arrays) -> tuple[str, str]:
    """Return `one`, `rows` or `ragged`, and the key of the array that gives the sample count."""
    main = fields.main_field(arrays)
    if not main:
        held = ", ".join(arrays) or "nothing"
        raise ValueError(
            f"an array named images, audio, points or x is needed; it has {held}. "
            "Choose one with --field image=KEY, or audio= or points="
        )
    if offsets := next((key for key in OFFSETS if key in arrays), None):
        return "ragged", offsets
    kind, key = main
    shape = arrays[key].shape
    if arrays[key].dtype.kind in "OSV" or not shape:
        return "rows" if shape else "one", key
    label = fields.keys_by_field(tuple(arrays)).get("label")
    if kind != "points" and label and shape[0] > 1 and arrays[label].shape == shape[:1]:
        return "rows", key
    is_single = len(shape) == 2
    if kind == "audio":
        is_single = len(shape) == 1 or min(shape) <= 2
    elif kind == "image" and len(shape) == 3:
        is_single = shape[2] in (1, 3, 4) or shape[0] in (1, 3)
    return "one" if is_single else "rows", key


def count_of(arrays: Arrays) -> int:
    layout, key = layout_of(arrays)
    if layout == "ragged":
        return max(0, len(arrays[key]) - 1)
    return 1 if layout == "one" else len(arrays[key])


def members(arrays: Arrays) -> tuple[str, str, set[str]]:
    """Return the kind of media, its key, and the keys of all the arrays that make a sample."""
    main = fields.main_field(arrays)
    assert main
    return *main, {main[1], *fields.keys_by_field(tuple(arrays)).values()}


def checked_count(arrays: Arrays) -> int:
    (layout, key), count = layout_of(arrays), count_of(arrays)
    _, main, names = members(arrays)
    lengths = {count}
    if count > MAX_ROWS:
        raise ValueError(f"{key} has more than {MAX_ROWS:,} rows")
    if layout == "ragged":
        offsets = _read(arrays, key, (), arrays[key].shape)
        lengths.add(total := len(arrays[main]))
        has_wrong_ends = not count or offsets[0] != 0 or offsets[-1] != total
        if has_wrong_ends or (offsets[1:] < offsets[:-1]).any():
            raise ValueError(f"{key} must rise from 0 to {total}, the length of {main}")
    for name in names if layout != "one" else ():
        array = arrays[name]
        has_other_length = math.prod(array.shape) > 1 and len(array) not in lengths
        if has_other_length and fields.field_of(name) != "box_classes":
            raise ValueError(f"{name} has {len(array)} rows, and {main} has {len(arrays[main])}")
    return count


def sample_at(arrays: Arrays, row: int) -> dict[str, Any]:
    (layout, key), count = layout_of(arrays), count_of(arrays)
    span = slice(*map(int, arrays[key][row : row + 2])) if layout == "ragged" else None
    kind, main, names = members(arrays)
    sample = {}
    for name in names:
        shape = arrays[name].shape
        if span and shape[:1] == arrays[main].shape[:1]:
            sample[name] = _read(arrays, name, span, (span.stop - span.start, *shape[1:]))
        elif layout != "one" and shape[:1] == (count,):
            sample[name] = _read(arrays, name, row, (1, *shape[1:]))
        elif layout == "one" or math.prod(shape) == 1:
            sample[name] = _read(arrays, name, (), shape)
    media = sample.pop(main)
    if kind == "image" and isinstance(media, np.ndarray | np.void) and media.ndim < 2:
        side = math.isqrt(media.size)  # A row is a flattened square, or the bytes of a file.
        is_file = media.tobytes().startswith((images.JPEG_START, images.PNG_START))
        is_square = side >= 2 and side**2 == media.size
        media = media.reshape(side, side) if is_square and not is_file else media.tobytes()
    return sample | {kind: media}


def _read(arrays: Arrays, name: str, where: Any, shape: tuple[int, ...]) -> Any:
    """Return part of an array, unless it is too large: a small HDF5 file can declare any shape."""
    check_size(math.prod(filter(None, shape)) * arrays[name].dtype.itemsize, name)
    if chunk := getattr(arrays[name], "chunks", None):  # HDF5 allocates kilobytes for each.
        across = (-(-side // step) for side, step in zip(shape, chunk, strict=True))
        if math.prod(across) > MAX_CHUNKS:
            raise ValueError(f"expected a sample's {name} in at most {MAX_CHUNKS:,} chunks")
    return arrays[name][where]
