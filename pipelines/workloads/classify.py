"""ResNet style: a random resized crop to 224, a flip, and normalised float32."""

import math
from typing import Any, NamedTuple

import numpy as np

from feedbench.datasets import fields
from feedbench.datasets.codecs import images
from feedbench.datasets.codecs.images import Pixels
from feedbench.pipelines.workloads.base import Decoded, Draws, Sample
from feedbench.pipelines.workloads.pictures import MEAN, STD, PictureWorkload, Resize

SIDE = 224
AREAS = (0.08, 1.0)
MAX_LOG_ASPECT = math.log(4 / 3)
TRIES = 10
CENTRE = 224 / 256  # Of the shorter side, as with Resize(256) and CenterCrop(224).


class Crop(NamedTuple):
    top: int
    left: int
    height: int
    width: int
    flip: bool

    def of(self, pixels: Pixels) -> Pixels:
        return pixels[self.top : self.top + self.height, self.left : self.left + self.width]


def choose_crop(height: int, width: int, draws: Draws) -> Crop:
    """Return the first of ten random boxes that fits, or else the whole image."""
    rows, columns = height, width
    for attempt in range(TRIES):
        side = math.sqrt(height * width * (AREAS[0] + (AREAS[1] - AREAS[0]) * draws[attempt]))
        stretch = math.exp(MAX_LOG_ASPECT * (draws[TRIES + attempt] - 0.5))
        box = math.ceil(side / stretch), math.ceil(side * stretch)
        if box[0] <= height and box[1] <= width:
            rows, columns = box
            break
    down, across, flip = draws[-3:]
    top, left = int(down * (height - rows + 1)), int(across * (width - columns + 1))
    return Crop(top, left, rows, columns, flip < 0.5)


def _centre_crop(height: int, width: int, draws: Draws) -> Crop:
    side = round(CENTRE * min(height, width))
    return Crop((height - side) // 2, (width - side) // 2, side, side, False)


class Classify(PictureWorkload):
    draws = 2 * TRIES + 3
    has_classes = True
    others = {"label": ((), np.int64)}

    def __init__(
        self,
        dtype: str = "float32",
        mean: Any = MEAN,
        std: Any = STD,
        size: int = SIDE,
        train: bool = True,
    ) -> None:
        super().__init__(dtype, mean, std)
        self.side = size
        self.choose_crop = choose_crop if train else _centre_crop

    def decode(self, record: fields.Record) -> Decoded:
        return images.decode(record["image"]), np.array(fields.label_of(record))

    def transform(self, decoded: Decoded, draws: Draws, resize: Resize) -> Sample:
        pixels, label = decoded
        crop = self.choose_crop(pixels.shape[0], pixels.shape[1], draws)
        return {"image": resize(crop.of(pixels), self.side, self.side, crop.flip), "label": label}
