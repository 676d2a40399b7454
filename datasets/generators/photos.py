"""Generate JPEGs that cost what photographs cost to decode.

Decoding time follows pixels and compressed bytes, so both follow ImageNet, whose median file has
187,000 pixels and 107 KB. A picture is overlapping shapes of every size, for edges and flat areas,
under a 1/f texture, for detail.
"""

from functools import cache
from pathlib import Path

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

from feedbench.datasets.codecs.images import Pixels
from feedbench.datasets.threads import in_threads

COUNT = 1024
CLASSES = 16
SEED = 0
_TEXTURE_SIDE = 1024
_SIZES = [(500, 375), (375, 500), (500, 333), (500, 500), (320, 240), (800, 600)]
_SIZE_SHARES = [0.45, 0.15, 0.22, 0.08, 0.06, 0.04]


def generate(folder: Path, count: int = COUNT) -> None:
    def write(index: int) -> None:
        path = folder / f"class{index % CLASSES:02}" / f"{index:04}.jpg"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(photo(index))

    _texture()
    list(in_threads(write, range(count)))


def photo(index: int) -> bytes:
    pixels, chroma = picture(index)
    return simplejpeg.encode_jpeg(pixels, 94, colorsubsampling=chroma)


def picture(index: int) -> tuple[Pixels, str]:
    """Return a photo's pixels, and the chroma subsampling that it is saved with."""
    rng = np.random.default_rng([SEED, index])
    width, height = _SIZES[rng.choice(len(_SIZES), p=_SIZE_SHARES)]
    chroma = "444" if rng.random() < 0.6 else "420"
    return scene(rng, width, height), chroma


def scene(rng: np.random.Generator, width: int, height: int) -> Pixels:
    shapes = Image.new("RGBA", (width, height), (120, 120, 120, 40))
    draw = ImageDraw.Draw(shapes)
    for radius in np.sort(rng.uniform(0.004, 0.25, 60) ** 2 * 8 * width)[::-1] + 2:
        x, y, stretch = rng.uniform(0, width), rng.uniform(0, height), rng.uniform(0.4, 1.6)
        grey = rng.uniform(30, 220)
        colour = [min(255, max(0, grey + tint)) for tint in rng.normal(0, 22, 3).tolist()]
        roughness = 255 * rng.random() ** 2
        box = (x - radius * stretch, y - radius, x + radius * stretch, y + radius)
        draw.ellipse(box, fill=(*map(int, colour), int(roughness)))
    shapes = shapes.filter(ImageFilter.BoxBlur(0.6))
    top, left = rng.integers(_TEXTURE_SIDE, size=2)
    rows, columns = np.arange(top, top + height), np.arange(left, left + width)
    texture = _texture().take(rows, axis=0, mode="wrap").take(columns, axis=1, mode="wrap")
    # Whole arrays throughout: NumPy is several times slower along an axis of three.
    contrast = np.float32(rng.lognormal(-1.8, 0.4))
    strength = np.asarray(shapes.getchannel("A").convert("RGB")) * contrast
    strength += 3
    texture *= strength
    texture += np.asarray(shapes.convert("RGB"))
    return texture.clip(0, 255, out=texture).astype(np.uint8)


@cache
def _texture() -> NDArray[np.float32]:
    """Return a tile of 1/f noise that varies more in brightness than in colour."""
    rng = np.random.default_rng(SEED)
    frequency = np.hypot(np.fft.fftfreq(_TEXTURE_SIDE)[:, None], np.fft.rfftfreq(_TEXTURE_SIDE))
    white = rng.standard_normal((4, _TEXTURE_SIDE, _TEXTURE_SIDE))
    pink = np.fft.irfft2(np.fft.rfft2(white) / (frequency + 0.01))
    pink /= pink.std()
    return np.ascontiguousarray((pink[0] + 0.2 * pink[1:]).transpose(1, 2, 0), np.float32)
