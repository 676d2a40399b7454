"""Read .npy arrays safely: NumPy's own reader allocates whatever a header declares."""

import io
import math
import mmap
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

START = b"\x93NUMPY"
_MAX_EMPTY_EXTENT = 2**24  # An array with no bytes can still claim rows without end.


def from_bytes(content: bytes) -> NDArray[Any]:
    return _view(io.BytesIO(content), content).copy("K")


def mapped(path: Path) -> NDArray[Any]:
    with path.open("rb") as file:
        return _view(file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def check_shape(shape: tuple[int, ...], dtype: np.dtype[Any], available: int) -> None:
    needed = math.prod(shape) * dtype.itemsize
    extent = math.prod(filter(None, (*shape, dtype.itemsize)))
    is_endless = not needed and extent > _MAX_EMPTY_EXTENT
    if min(shape, default=0) < 0 or needed > available or is_endless:
        raise ValueError(f"expected {dtype} of shape {shape}, but found {available:,} bytes")


def _view(file: IO[bytes], content: bytes | mmap.mmap) -> NDArray[Any]:
    shape, in_fortran_order, dtype = header(file)
    if dtype.hasobject:
        raise ValueError("expected an array of numbers or text, but it holds pickled objects")
    check_shape(shape, dtype, len(content) - file.tell())
    return np.ndarray(shape, dtype, content, file.tell(), order="F" if in_fortran_order else "C")


def header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    head = io.BytesIO(file.read(2**14))  # NumPy refuses a longer header only after reading it.
    try:
        if np.lib.format.read_magic(head) == (1, 0):
            parsed = np.lib.format.read_array_header_1_0(head)
        else:
            parsed = np.lib.format.read_array_header_2_0(head)
    except Exception:  # The header is Python source, and its parser raises many errors.
        parsed = None
    if parsed is None:  # Raised out here, so that the parser's error is not kept as its context.
        raise ValueError("expected a .npy array, but its header is damaged")
    file.seek(head.tell())
    return parsed
