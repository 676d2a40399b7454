"""2048 x 1024 PNGs with masks, under Cityscapes' names."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from feedbench.datasets.generators.photos import SEED, scene
from feedbench.datasets.threads import in_threads

COUNT = 32
_SIZE = (2048, 1024)
_CLASSES = 19


def generate(folder: Path, count: int = COUNT) -> None:
    pictures, masks = folder / "leftImg8bit/train/city", folder / "gtFine/train/city"
    pictures.mkdir(parents=True)
    masks.mkdir(parents=True)

    def write(index: int) -> None:
        rng = np.random.default_rng([SEED, index, 1])
        # Softened, since a sharp scene compresses far worse than a camera's frame does.
        picture = Image.fromarray(scene(rng, *_SIZE)).filter(ImageFilter.BoxBlur(1))
        picture.save(pictures / f"city_{index:06}_leftImg8bit.png", compress_level=3)
        mask = Image.new("L", _SIZE, 255)
        for _ in range(80):
            corners = rng.uniform(0, _SIZE) + rng.normal(0, 160, (6, 2))
            ImageDraw.Draw(mask).polygon(corners.ravel().tolist(), int(rng.integers(_CLASSES)))
        mask.save(masks / f"city_{index:06}_gtFine_labelTrainIds.png")

    list(in_threads(write, range(count)))
