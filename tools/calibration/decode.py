"""What a generated JPEG costs to decode, against real photographs of as many bytes a pixel."""

import io
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import simplejpeg
from PIL import Image

from feedbench.datasets.generators import photos
from tools.calibration.common import Options, Rows, Unavailable, judged

COLUMNS = ("Generated files", "Pairs", "Bytes a pixel", "simplejpeg", "Pillow")
_MOST_PHOTOS = 256
_EQUAL_WITHIN = 0.05
_DECODERS: tuple[Callable[[bytes], Any], ...] = (
    simplejpeg.decode_jpeg,
    lambda content: Image.open(io.BytesIO(content)).load(),
)


class Jpeg(NamedTuple):
    content: bytes
    pixels: int

    @classmethod
    def of(cls, content: bytes) -> "Jpeg":
        height, width, *_ = simplejpeg.decode_jpeg_header(content)
        return cls(content, height * width)

    @property
    def density(self) -> float:
        return len(self.content) / self.pixels

    def distance(self, other: "Jpeg") -> float:
        return abs(other.density / self.density - 1)


def rows(options: Options) -> Rows:
    real = real_photos(options)
    shipped = [Jpeg.of(photos.photo(index)) for index in range(_MOST_PHOTOS)]
    yield _row("as they are", [(each, min(shipped, key=each.distance)) for each in real])
    saved_again = [(each, _at_density(each, index)) for index, each in enumerate(real)]
    yield _row("at the quality that matches each photograph", saved_again)


def real_photos(options: Options) -> list[Jpeg]:
    if not options.photos:
        raise Unavailable("name a folder of real JPEGs with --photos, or PHOTOS= for make")
    paths = sorted(options.photos.expanduser().rglob("*.[jJ][pP]*[gG]"))
    found = []
    for path in paths[:: 1 + (len(paths) - 1) // _MOST_PHOTOS or 1]:
        try:
            simplejpeg.decode_jpeg(content := path.read_bytes())
        except (OSError, ValueError):
            continue
        found.append(Jpeg.of(content))
    if not found:
        raise Unavailable(f"{options.photos} holds no JPEG that can be read")
    return found


def _at_density(real: Jpeg, index: int) -> Jpeg:
    pixels, chroma = photos.picture(index)
    encode = partial(simplejpeg.encode_jpeg, np.ascontiguousarray(pixels), colorsubsampling=chroma)
    low, high, tried = 1, 100, []
    while low <= high:
        tried.append(Jpeg.of(encode(quality := (low + high) // 2)))
        low, high = (quality + 1, high) if tried[-1].density < real.density else (low, quality - 1)
    return min(tried, key=real.distance)


def _row(name: str, pairs: list[tuple[Jpeg, Jpeg]]) -> list[str]:
    pairs = [(real, made) for real, made in pairs if real.distance(made) <= _EQUAL_WITHIN]
    if not pairs:
        return [name, "0", "", "", ""]
    densities = [real.density for real, _ in pairs]
    cells = [name, str(len(pairs)), f"{min(densities):.2f} to {max(densities):.2f}"]
    for decode in _DECODERS:
        ratio = statistics.geometric_mean(_cost_ratio(decode, *pair) for pair in pairs)
        cells.append(judged(f"{ratio - 1:+.0%}", abs(ratio - 1) <= 0.25))
    return cells


def _cost_ratio(decode: Callable[[bytes], Any], real: Jpeg, made: Jpeg) -> float:
    def a_pixel(jpeg: Jpeg) -> float:
        started = time.thread_time()
        decode(jpeg.content)
        return (time.thread_time() - started) / jpeg.pixels

    return statistics.median(a_pixel(made) / a_pixel(real) for _ in range(5))
