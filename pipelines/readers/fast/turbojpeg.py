"""Decode only a JPEG's crop, with the system's libturbojpeg 3. No wheel offers that."""

import ctypes
import threading
import weakref
from functools import cache
from typing import Any

import numpy as np

from feedbench.model.errors import Unsupported

_DECOMPRESS, _RGB = 1, 0
_own = threading.local()


class _Region(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int) for name in ("left", "top", "width", "height")]


@cache
def library() -> Any:
    try:
        loaded = ctypes.CDLL("libturbojpeg.so.0")
        loaded.tj3Init.restype = ctypes.c_void_p
    except (OSError, AttributeError):
        raise Unsupported(
            "decode=cropped needs libturbojpeg.so.0 of version 3 or newer, where the linker finds "
            "it. conda-forge has it as libjpeg-turbo; LD_LIBRARY_PATH can name its folder."
        ) from None
    return loaded


class Decoder:
    """For one thread. Each `decode` writes over the pixels that the last one returned."""

    def __init__(self) -> None:
        self._library = library()
        self._handle = ctypes.c_void_p(self._library.tj3Init(_DECOMPRESS))
        self._buffer: Any = b""
        weakref.finalize(self, self._library.tj3Destroy, self._handle)

    def decode(self, encoded: bytes, top: int, left: int, rows: int, columns: int) -> Any:
        """Return a buffer that starts with the region's RGB rows, or None on any complaint."""
        if len(self._buffer) < rows * columns * 3:
            room = np.empty(rows * columns * 3, np.uint8)  # Zeroing it would hold the GIL.
            self._buffer = np.ctypeslib.as_ctypes(room)
        tj, handle, size = self._library, self._handle, ctypes.c_size_t(len(encoded))
        failed = (
            tj.tj3DecompressHeader(handle, encoded, size)
            or tj.tj3SetCroppingRegion(handle, _Region(left, top, columns, rows))
            or tj.tj3Decompress8(handle, encoded, size, self._buffer, 0, _RGB)
        )
        return None if failed else self._buffer


def of_this_thread() -> Decoder:
    if not hasattr(_own, "decoder"):
        _own.decoder = Decoder()
    return _own.decoder
