"""Decode only a window of a PNG, with the pixels that a whole decode gives.

A row's filter looks only up and to the left. So inflating stops at the window's last row, and the
columns to its right are dropped before libpng undoes the filters, which is most of the work.
"""

import struct
import zlib
from typing import Any, NamedTuple, Self

import numpy as np

from feedbench.datasets import images
from feedbench.pipelines.workloads.pictures import opencv

try:
    from isal import isal_zlib as quick_zlib  # It inflates in half the time.
except ImportError:  # An install from before the `fast` extra had it.
    quick_zlib = zlib

COLOUR = {2: 3, 6: 4}  # The bytes of a pixel, for each colour type: RGB, and RGB with alpha.
IDS = {0: 1, 3: 1}  # Gray levels, and a palette's indices.

_START = b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR"
_HEADER = struct.Struct(">IIBBBBB")
_CHUNK = struct.Struct(">I4s")
_SUB, _PAETH = 1, 4  # Filters. Up to the first, a row does not need the one above it.
_MOST_SIDE = 2**19  # libpng refuses a million.


class Png(NamedTuple):
    encoded: bytes
    size: tuple[int, int]
    channels: int

    @classmethod
    def of(cls, stored: images.Stored, types: dict[int, int]) -> Self | None:
        """Return it if it has 8 bits, one of these colour types, and no interlacing."""
        if not isinstance(stored, bytes) or not stored.startswith(_START) or len(stored) < 64:
            return None
        width, height, depth, kind, *methods = _HEADER.unpack_from(stored, len(_START))
        fits = 0 < width * height <= images.MAX_PIXELS and max(width, height) < _MOST_SIDE
        is_plain = depth == 8 and kind in types and not any(methods)
        return cls(stored, (height, width), types[kind]) if fits and is_plain else None

    def window(self, rows: slice, columns: slice) -> images.Pixels | None:
        """Return RGB or ids, or None if anything is amiss: the whole decode then names it."""
        stride = 1 + self.size[1] * self.channels
        try:
            filtered = quick_zlib.decompressobj().decompress(self._stream(), rows.stop * stride)
            lines = np.frombuffer(filtered, np.uint8).reshape(rows.stop, stride)
        except (quick_zlib.error, struct.error, ValueError):
            return None
        if lines[:, 0].max() > _PAETH:
            return None
        first = int(np.flatnonzero(lines[: rows.start + 1, 0] <= _SUB).max(initial=0))
        needed = np.ascontiguousarray(lines[first:, : 1 + columns.stop * self.channels])
        kind = {1: 0, 3: 2, 4: 6}[self.channels]
        header = _HEADER.pack(columns.stop, len(needed), 8, kind, 0, 0, 0)
        chunks = {b"IHDR": header, b"IDAT": zlib.compress(needed.data, 0), b"IEND": b""}
        file = b"".join([_START[:8], *(part for each in chunks.items() for part in _chunk(*each))])
        cv2 = opencv()
        pixels = cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_UNCHANGED)
        window = pixels[rows.start - first :, columns.start :]
        return window if self.channels == 1 else cv2.cvtColor(window, cv2.COLOR_BGR2RGB)

    def _stream(self) -> bytes:
        """Return the compressed rows. Checksums find damage below the window too."""
        view, at, parts, kind = memoryview(self.encoded), 8, [], b""
        while kind != b"IEND":
            length, kind = _CHUNK.unpack_from(view, at)
            end = at + _CHUNK.size + length
            if quick_zlib.crc32(view[at + 4 : end]).to_bytes(4) != view[end : end + 4]:
                raise ValueError("a chunk is damaged")
            parts += [view[at + _CHUNK.size : end]] * (kind == b"IDAT")
            at = end + 4
        return b"".join(parts)


def _chunk(kind: bytes, content: bytes) -> tuple[Any, ...]:
    checksum = quick_zlib.crc32(content, quick_zlib.crc32(kind))
    return _CHUNK.pack(len(content), kind), content, checksum.to_bytes(4)
