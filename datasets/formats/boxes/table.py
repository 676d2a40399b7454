"""Make the index of annotated images, and look for annotations that do not fit their pixels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from feedbench.datasets import images
from feedbench.datasets.errors import UNREADABLE, shown
from feedbench.datasets.formats.file_table import Boxes, FileTable
from feedbench.datasets.found import Found
from feedbench.datasets.packed import pack
from feedbench.datasets.stores import files
from feedbench.system.logs import tolerate

Size = tuple[float, float]  # Height and width.

_MOST_MEASURED, _MOST_FETCHED = 20_000, 256
_HEADER_BYTES = 2**17
_OVERHANG = 0.02  # Of the side. Real boxes pass the edge by a pixel or two.


class Annotated(NamedTuple):
    """An image and its boxes: left, top, right, bottom and class. `size` is the declared one."""

    path: bytes
    boxes: Sequence[tuple[float, float, float, float, int]]
    size: Size | None = None


def index(found: Found, rows: list[Annotated], in_pixels: bool, **about: Any) -> FileTable:
    counts = [len(row.boxes) for row in rows]
    boxes = [box for row in rows for box in row.boxes]
    corners = np.array([box[:4] for box in boxes], np.float64).reshape(-1, 4)[:, [1, 0, 3, 2]]
    owners, remarks = np.repeat(np.arange(len(rows)), counts), list[str]()
    if in_pixels:
        sizes = np.array([*found.each(_size_to_use, rows)], np.float64).reshape(-1, 2)
        corners /= np.tile(sizes[owners], 2)
        remarks += _wrong_sizes(found, rows)
    if (outside := ((corners < -_OVERHANG) | (corners > 1 + _OVERHANG)).any(axis=1)).any():
        remarks.append(
            f"Boxes that reach outside their image, and are cut to it: {outside.sum():,}, as in "
            f"{shown(rows[owners[outside.argmax()]].path)}."
        )
    classes = np.array([box[4] for box in boxes], np.int64)
    table = FileTable(
        root=b"",
        columns={"image": pack(row.path for row in rows)},
        boxes=Boxes(corners.clip(-1e9, 1e9).astype(np.float32), classes, np.cumsum([0, *counts])),
        **about,
    )
    table.remarks += remarks
    return table


def _size_to_use(row: Annotated) -> Size:
    return row.size or _real_size(row) or (1, 1)  # Reading the image names its fault.


def _real_size(row: Annotated) -> Size | None:
    with tolerate(*UNREADABLE):
        return images.size(files.head(row.path, _HEADER_BYTES))
    with tolerate(*UNREADABLE):
        return images.size(files.get(row.path))
    return None


def _wrong_sizes(found: Found, rows: list[Annotated]) -> list[str]:
    declared = [row for row in rows if row.size]
    most = _MOST_FETCHED if declared and files.is_url(declared[0].path) else _MOST_MEASURED
    tried = declared[:: -(-len(declared) // most) or 1]
    sizes = zip(tried, found.each(_real_size, tried), strict=True)
    wrong = [(row.path, row.size, real) for row, real in sizes if real and real != row.size]
    if not wrong:
        return []
    path, size, real = wrong[0]
    assert size
    why = "Its boxes are scaled by the declared size, which is right only if it was resized."
    if size == real[::-1]:
        why = (
            "The sides are swapped, as by EXIF rotation, which the frameworks' loaders do not "
            "apply, so its boxes miss their objects or lie outside the image. Rotate the pixels."
        )
    return [
        f"The declared size disagrees with the pixels in {len(wrong):,} of {len(tried):,} images "
        f"checked: {shown(path)} is {real[1]} x {real[0]}, not {size[1]:g} x {size[0]:g}. {why}"
    ]
