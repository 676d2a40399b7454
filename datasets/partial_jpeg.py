"""Stop decoding a JPEG below the last row that is wanted."""

import simplejpeg

from feedbench.datasets import images

_SEQUENTIAL_FRAMES = (0xC0, 0xC1)
_START_OF_SCAN = 0xDA
_CONTEXT_ROWS = 2  # Colour is smoothed across rows, so the last one wanted needs its neighbours.


def decode_top(encoded: bytes, rows: int) -> images.Pixels:
    """At least the top `rows`, with the very pixels that a whole decode gives.

    The decoder is told that the image is that short. It then takes the rest for stray bytes, so its
    warnings are off; a file that does not end as it should is decoded whole, with them on.
    """
    at = _height_position(encoded)
    rows += _CONTEXT_ROWS
    if at and encoded.endswith(images.JPEG_END) and rows < int.from_bytes(encoded[at : at + 2]):
        shortened = bytearray(encoded)
        shortened[at : at + 2] = rows.to_bytes(2)
        try:
            return simplejpeg.decode_jpeg(shortened, strict=False)
        except ValueError:
            pass
    return images.decode(encoded)


def _height_position(encoded: bytes) -> int | None:
    """`None` unless all colours come in one pass from top to bottom."""
    at, frame = 2, None
    while at + 10 < len(encoded) and encoded[at] == 0xFF:
        marker = encoded[at + 1]
        if marker in _SEQUENTIAL_FRAMES:
            frame = at
        elif marker == _START_OF_SCAN:
            return frame + 5 if frame and encoded[at + 4] == encoded[frame + 9] else None
        at += 2 + (encoded[at + 2] << 8 | encoded[at + 3])
    return None
