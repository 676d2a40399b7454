"""Stop decoding a JPEG below the last row that is wanted."""

import numpy as np
import simplejpeg

from feedbench.datasets import images

_SEQUENTIAL_FRAMES = (0xC0, 0xC1)
_START_OF_SCAN = 0xDA
_RESTART_INTERVAL = 0xDD
_CONTEXT_ROWS = 2  # Colour is smoothed across rows, so the last one wanted needs its neighbours.


def decode_top(encoded: bytes, height: int, width: int, rows: int) -> images.Pixels:
    """Return at least the top `rows`, with the same pixels as a whole decode gives.

    The header is patched to say that the image is that short. The decoder writes those rows, then
    complains of stray bytes before the end mark. On any other complaint the file is decoded whole.
    """
    at = _height_position(encoded)
    rows += _CONTEXT_ROWS
    if not at or rows >= height:
        return images.decode(encoded)
    shortened = bytearray(encoded)
    shortened[at : at + 2] = rows.to_bytes(2)
    pixels = np.empty((rows, width, 3), np.uint8)
    try:
        simplejpeg.decode_jpeg(shortened, buffer=pixels)
    except ValueError as error:
        if "extraneous bytes before marker 0xd9" not in str(error):
            return images.decode(encoded)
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
