"""The classify workload in OpenCV, for readers whose workers run Python."""

import cv2
import numpy as np
from numpy.typing import NDArray

from feedbench.datasets.image_folder import ImageFolder
from feedbench.datasets.images import Pixels, read_image
from feedbench.pipelines import classify

# The workers are the parallelism, and OpenCV's own pool does not survive a fork.
cv2.setNumThreads(0)

# Whole rows, since NumPy is slow to broadcast over an axis of three.
_ROW_SCALE = np.tile(classify.SCALE, (classify.SIDE, 1))
_ROW_OFFSET = np.tile(classify.OFFSET, (classify.SIDE, 1))


def load(folder: ImageFolder, seed: int, epoch: int, sample: int) -> tuple[Pixels, int]:
    """A sample's augmented pixels and its label. Ids past the last file start again."""
    index = sample % len(folder)
    pixels = read_image(folder.path(index))
    draws = classify.random_draws(seed, epoch, sample)
    crop = classify.choose_crop(pixels.shape[0], pixels.shape[1], draws)
    image = cv2.resize(crop.of(pixels), (classify.SIDE, classify.SIDE))
    return cv2.flip(image, 1) if crop.flip else image, int(folder.labels[index])


def normalise(image: Pixels, out: NDArray[np.float32] | None = None) -> NDArray[np.float32]:
    scaled = np.multiply(image, _ROW_SCALE, out=out)
    scaled += _ROW_OFFSET
    return scaled
