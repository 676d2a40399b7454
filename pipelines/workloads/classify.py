"""ResNet style: a random resized crop to 224, a flip, and normalised float32."""

import math
from typing import NamedTuple

import numpy as np

from feedbench.datasets import fields, images, partial_jpeg
from feedbench.datasets.images import Pixels
from feedbench.pipelines.workloads.base import Decoded, Draws, Sample
from feedbench.pipelines.workloads.pictures import PictureWorkload, Resize, opencv_resize

SIDE = 224
AREAS = (0.08, 1.0)
MAX_LOG_ASPECT = math.log(4 / 3)
TRIES = 10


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


class Classify(PictureWorkload):
    draws = 2 * TRIES + 3
    side = SIDE
    others = {"label": ((), np.int64)}

    def decode(self, record: fields.Record) -> Decoded:
        return images.decode(record["image"]), np.array(fields.label_of(record))

    def transform(self, decoded: Decoded, draws: Draws, resize: Resize) -> Sample:
        pixels, label = decoded
        crop = choose_crop(pixels.shape[0], pixels.shape[1], draws)
        return {"image": resize(crop.of(pixels), SIDE, SIDE, crop.flip), "label": label}

    def load_needed_part(self, record: fields.Record, draws: Draws) -> Sample:
        size = images.plain_jpeg_size(record["image"])
        if not size:
            return self.load(record, draws)
        crop = choose_crop(*size, draws)
        pixels = partial_jpeg.decode_top(record["image"], *size, crop.top + crop.height)
        image = opencv_resize(crop.of(pixels), SIDE, SIDE, crop.flip)
        return {"image": image, "label": fields.label_of(record)}
