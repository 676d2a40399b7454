"""Decode image files as people really have them. The format comes from content, not the name."""

import io
import os
import stat

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from feedbench.datasets.errors import BadFileError

Pixels = NDArray[np.uint8]

MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 1 << 30
JPEG_START = b"\xff\xd8\xff"
PNG_START = b"\x89PNG"
_ENDINGS = {JPEG_START: b"\xff\xd9", PNG_START: b"IEND\xaeB`\x82"}
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM")


def read_image(path: bytes) -> Pixels:
    """Height x width x RGB. Alpha is dropped and EXIF rotation is not applied."""
    try:
        with open(path, "rb") as file:
            return decode(file.read())
    except (OSError, ValueError) as error:
        raise _bad_file(path, error) from None


def decode(encoded: bytes) -> Pixels:
    if encoded.startswith(JPEG_START):
        try:
            height, width, colours, _ = simplejpeg.decode_jpeg_header(encoded)
            if colours in ("YCbCr", "Gray") and height * width <= MAX_PIXELS:
                return simplejpeg.decode_jpeg(encoded)
        except ValueError:
            pass  # Pillow tells harmless stray bytes from real damage.
    return _decode_with_pillow(encoded)


def _decode_with_pillow(encoded: bytes) -> Pixels:
    if not encoded:
        raise ValueError("the file is empty; expected an image")
    try:
        with Image.open(io.BytesIO(encoded), formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if image.mode.startswith("I"):  # Pillow would clip 16 bits to white.
                gray = (np.asarray(image) >> 8).astype(np.uint8)
                return np.repeat(gray[..., None], 3, axis=2)
            opaque = image.convert("RGBA") if "transparency" in image.info else image
            return np.asarray(opaque.convert("RGB"))
    except UnidentifiedImageError:
        raise ValueError(f"expected an image, but it starts with {encoded[:16]!r}") from None
    except Image.DecompressionBombError:
        raise ValueError(f"the image has more than {MAX_PIXELS:,} pixels") from None
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise ValueError(f"the image is damaged: {error}") from None


def find_fault(path: bytes, thorough: bool) -> str | None:
    """Say what is wrong with a file. Unless `thorough`, one that starts and ends well passes."""
    try:
        if not _looks_whole(path) or thorough:
            read_image(path)
    except BadFileError as error:
        return str(error)
    except (OSError, ValueError) as error:
        return str(_bad_file(path, error))
    return None


def _looks_whole(path: bytes) -> bool:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("expected an image, but this is not a regular file")
    if status.st_size > MAX_FILE_BYTES:
        raise ValueError(f"the file is larger than {MAX_FILE_BYTES >> 30} GiB")
    with open(path, "rb", buffering=0) as file:
        head = file.read(4)
        tail = os.pread(file.fileno(), 8, max(0, status.st_size - 8))
    return any(head.startswith(start) and tail.endswith(end) for start, end in _ENDINGS.items())


def _bad_file(path: bytes, error: Exception) -> BadFileError:
    cause = error.strerror if isinstance(error, OSError) else error
    return BadFileError(f"{path.decode(errors='backslashreplace')}: {cause}")
