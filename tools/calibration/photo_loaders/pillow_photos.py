"""A generator in one process. It imports no framework, so many trials of it take little time."""

import random
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

BLENDED = 0.0
SIDE = 224
CALLS = count()


def decode(path: Path) -> Image.Image:
    return Image.open(path).convert("RGB")


def crop(image: Image.Image) -> Image.Image:
    left, top = (random.randrange(side // 4 + 1) for side in image.size)
    box = left, top, left + image.width * 3 // 4, top + image.height * 3 // 4
    return image.resize((SIDE, SIDE), box=box)


def blend(image: Image.Image, path: Path) -> Image.Image:
    if next(CALLS) * 0.618034 % 1 >= BLENDED:
        return image
    return Image.blend(image, Image.open(path).convert("RGB").resize(image.size), 0.1)


def build(data: str, batch_size: int = 16) -> Iterator[Any]:
    paths = sorted(Path(data).glob("*/*.jpg"))
    order = random.sample(paths, len(paths))
    for start in range(0, len(order), batch_size):
        chosen = order[start : start + batch_size]
        images = [blend(crop(decode(path)), paths[0]) for path in chosen]
        yield np.array(images, np.float32) / 255
