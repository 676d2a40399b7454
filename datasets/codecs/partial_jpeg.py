"""Stop decoding a JPEG below the last row that is wanted."""

from typing import Any

import numpy as np
import simplejpeg

from feedbench.datasets.codecs import images

_SEQUENTIAL_FRAMES = (0xC0, 0xC1)
_START_OF_SCAN = 0xDA
_RESTART_INTERVAL = 0xDD
_CONTEXT_ROWS = 2  # Colour is smoothed across rows, so the last one wanted needs its neighbours.


def decode_top(encoded: bytes, height: int, width: int, rows: int) -> images.Pixels:
    """Return at least the top `rows`, with the same pixels as a whole decode gives."""
    rows += _CONTEXT_ROWS
    pixels = _shortened(encoded, rows, (rows, width)) if rows < height else None
    return images.decode(encoded) if pixels is None else pixels


def decode_roughly(
    encoded: bytes, size: tuple[int, int], crop: tuple[int, ...], side: int
) -> images.Pixels:
    """Return a crop, halved up to three times while that leaves it at least `side` long."""
    top, left, rows, columns = crop[:4]
    factor = next((each for each in (8, 4, 2) if min(rows, columns) >= each * side), 1)
    shape = -(-(top + rows) // factor), -(-size[1] // factor)
    options = {"min_height": shape[0], "min_width": shape[1]} if factor > 1 else {}
    pixels = _shortened(encoded, top + rows, shape, fastdct=True, fastupsample=True, **options)
    if pixels is None:
        pixels, factor = images.decode(encoded), 1
    return pixels[
        top // factor : (top + rows) // factor, left // factor : (left + columns) // factor
    ]


def _shortened(
    encoded: bytes, rows: int, shape: tuple[int, int], **options: Any
) -> images.Pixels | None:
    """Patch the header to say that the image has only so many rows, and decode it to `shape`.

    The decoder writes those rows, then complains of stray bytes before the end mark. On any other
    complaint this returns None.
    """
    if not (at := _height_position(encoded)):
        return None
    shortened = bytearray(encoded)
    shortened[at : at + 2] = rows.to_bytes(2)
    pixels = np.empty((*shape, 3), np.uint8)
    try:
        simplejpeg.decode_jpeg(shortened, buffer=pixels, **options)
    except ValueError as error:
        if "extraneous bytes before marker 0xd9" not in str(error):
            return None
    return pixels


def _height_position(encoded: bytes) -> int | None:
    """Return the height's offset, if the JPEG has one sequential scan and no restart marks."""
    at, frame = 2, None
    while at + 10 < len(encoded) and encoded[at] == 0xFF:
        marker = encoded[at + 1]
        if marker in _SEQUENTIAL_FRAMES:
            frame = at
        elif marker == _RESTART_INTERVAL:
            return None
        elif marker == _START_OF_SCAN:
            return frame + 5 if frame and encoded[at + 4] == encoded[frame + 9] else None
        at += 2 + (encoded[at + 2] << 8 | encoded[at + 3])
    return None
