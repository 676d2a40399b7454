"""The classify workload in NumPy: what every reader must deliver.

A batch is `image` (float32, samples x 224 x 224 x RGB), `label` and `id` (int64).
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedbench.datasets.images import Pixels

SIDE = 224
AREAS = (0.08, 1.0)
MAX_LOG_ASPECT = math.log(4 / 3)
TRIES = 10
DRAWS = 2 * TRIES + 3
_MEAN = np.array([0.485, 0.456, 0.406])
_STD = np.array([0.229, 0.224, 0.225])
SCALE = (1 / (255 * _STD)).astype(np.float32)
OFFSET = (-_MEAN / _STD).astype(np.float32)


class Crop(NamedTuple):
    top: int
    left: int
    height: int
    width: int
    flip: bool

    def of(self, pixels: Pixels) -> Pixels:
        return pixels[self.top : self.top + self.height, self.left : self.left + self.width]


def random_draws(seed: int, epoch: int, sample: int) -> list[float]:
    """A sample's own randomness, the same whichever rank or worker loads it."""
    return np.random.default_rng([seed, epoch, sample, 1]).random(DRAWS).tolist()


def choose_crop(height: int, width: int, draws: list[float]) -> Crop:
    """The first of ten random boxes that fits, or else the whole image."""
    rows, columns = height, width
    for area_draw, aspect_draw in zip(draws[:TRIES], draws[TRIES : 2 * TRIES], strict=True):
        side = math.sqrt(height * width * (AREAS[0] + (AREAS[1] - AREAS[0]) * area_draw))
        stretch = math.exp(MAX_LOG_ASPECT * (aspect_draw - 0.5))
        box = math.ceil(side / stretch), math.ceil(side * stretch)
        if box[0] <= height and box[1] <= width:
            rows, columns = box
            break
    down, across, flip = draws[-3:]
    top, left = int(down * (height - rows + 1)), int(across * (width - columns + 1))
    return Crop(top, left, rows, columns, flip < 0.5)


def reference(pixels: Pixels, draws: list[float]) -> NDArray[np.float32]:
    crop = choose_crop(pixels.shape[0], pixels.shape[1], draws)
    image = _resize_rows(_resize_rows(crop.of(pixels).astype(np.float64)).swapaxes(0, 1))
    image = image.swapaxes(0, 1)
    return ((image[:, ::-1] if crop.flip else image) * SCALE + OFFSET).astype(np.float32)


def _resize_rows(image: NDArray[np.float64]) -> NDArray[np.float64]:
    """Bilinear between pixel centres, with no antialiasing."""
    last = len(image) - 1
    position = np.clip((np.arange(SIDE) + 0.5) * len(image) / SIDE - 0.5, 0, last)
    above = position.astype(int)
    weight = (position - above)[:, None, None]
    return image[above] * (1 - weight) + image[np.minimum(above + 1, last)] * weight
