"""Decode only a window of a PNG, with the pixels that a whole decode gives.

A row's filter looks only up and to the left. So inflating stops at the window's last row, and the
columns to its right are dropped before spng undoes the filters, which is most of the work.
"""

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from feedbench.datasets.codecs import images

try:
    from imagecodecs import deflate_encode, spng_decode
    from isal import isal_zlib

    IS_AVAILABLE = True
except ImportError:  # Without the `fast` extra, PNGs are decoded whole.
    IS_AVAILABLE = False

COLOUR = {2: 3, 6: 4}  # The bytes of a pixel, for each colour type: RGB, and RGB with alpha.
IDS = {0: 1, 3: 1}  # Gray levels, and a palette's indices.

_START = b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR"
_HEADER = struct.Struct(">IIBBBBB")
_CHUNK = struct.Struct(">I4s")
_SUB, _PAETH = 1, 4  # Filter types. Those up to _SUB do not use the row above.
_STRIP_BYTES = 2**18  # It stays in the CPU's cache, and malloc reuses its pages.
_MOST_SIDE = 2**19


class Png(NamedTuple):
    encoded: bytes
    size: tuple[int, int]
    channels: int

    @classmethod
    def of(cls, stored: images.Stored, types: dict[int, int]) -> Self | None:
        """Return it if it has 8 bits, one of these colour types, and no interlacing."""
        if not IS_AVAILABLE or not isinstance(stored, bytes):
            return None
        if not stored.startswith(_START) or len(stored) < 64:
            return None
        width, height, depth, kind, *methods = _HEADER.unpack_from(stored, len(_START))
        fits = 0 < width * height <= images.MAX_PIXELS and max(width, height) < _MOST_SIDE
        is_plain = depth == 8 and kind in types and not any(methods)
        return cls(stored, (height, width), types[kind]) if fits and is_plain else None

    def window(self, rows: slice, columns: slice) -> images.Pixels | None:
        """Return RGB or ids, or None if anything is amiss: a whole decode then reports it."""
        shape = rows.stop - rows.start, columns.stop - columns.start
        window = np.empty((*shape, min(3, self.channels)), np.uint8)
        above = np.zeros((1, 1 + columns.stop * self.channels), np.uint8)
        try:
            for top, lines in self._needed_strips(rows, above.size):
                pixels = self._unfiltered(np.concatenate([above, lines]))[1:]
                above[0, 1:] = pixels[-1].ravel()
                if (end := top + len(lines) - rows.start) > 0:
                    part = pixels[max(0, rows.start - top) :, columns.start :, :3]
                    window[end - len(part) : end] = part
        except (isal_zlib.error, struct.error, ValueError):
            return None
        return window[..., 0] if self.channels == 1 else window

    def _needed_strips(self, rows: slice, width: int) -> Iterator[tuple[int, images.Pixels]]:
        """Yield the strips on which those rows depend, cut to `width` bytes, with their tops."""
        stride = 1 + self.size[1] * self.channels
        height, inflater = max(1, _STRIP_BYTES // stride), isal_zlib.decompressobj()
        pieces = iter(self._compressed())
        held: list[tuple[int, images.Pixels]] = []
        for top in range(0, rows.stop, height):
            size, parts = min(height, rows.stop - top) * stride, []
            while size:
                piece = inflater.unconsumed_tail or next(pieces, b"")
                parts.append(inflater.decompress(piece, size))
                size -= len(parts[-1])
                if not parts[-1] and (inflater.eof or not piece):
                    raise ValueError("it has too few rows")
            lines = np.frombuffer(b"".join(parts), np.uint8).reshape(-1, stride)[:, :width]
            if lines[:, 0].max() > _PAETH:
                raise ValueError("a row has no known filter")
            if len(fresh := np.flatnonzero(lines[: max(0, rows.start + 1 - top), 0] <= _SUB)):
                held, top, lines = [], top + int(fresh[-1]), lines[fresh[-1] :]
            held.append((top, lines))
            if top + len(lines) > rows.start:
                yield from held
                held = []

    def _unfiltered(self, lines: images.Pixels) -> images.Pixels:
        """Return the pixels, by way of a PNG that is not compressed."""
        kind, columns = {1: 0, 3: 2, 4: 6}[self.channels], (lines.shape[1] - 1) // self.channels
        header = _HEADER.pack(columns, len(lines), 8, kind, 0, 0, 0)
        chunks = {b"IHDR": header, b"IDAT": deflate_encode(lines, level=0), b"IEND": b""}
        file = b"".join([_START[:8], *(part for each in chunks.items() for part in _chunk(*each))])
        return spng_decode(file).reshape(len(lines), columns, self.channels)

    def _compressed(self) -> list[memoryview]:
        """Return the compressed rows, in pieces. Checksums find damage below the window too."""
        view, at, pieces, kind = memoryview(self.encoded), 8, [], b""
        while kind != b"IEND":
            length, kind = _CHUNK.unpack_from(view, at)
            start, end = at + _CHUNK.size, at + _CHUNK.size + length
            if isal_zlib.crc32(view[at + 4 : end]).to_bytes(4) != view[end : end + 4]:
                raise ValueError("a chunk is damaged")
            if kind == b"IDAT":  # The inflater copies what is left of a piece at each strip.
                firsts = range(start, end, _STRIP_BYTES)
                pieces += [view[first : min(end, first + _STRIP_BYTES)] for first in firsts]
            at = end + 4
        return pieces


def _chunk(kind: bytes, content: bytes) -> tuple[Any, ...]:
    checksum = isal_zlib.crc32(content, isal_zlib.crc32(kind))
    return _CHUNK.pack(len(content), kind), content, checksum.to_bytes(4)
