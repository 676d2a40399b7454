"""What the three image workloads share: resizing, normalising, and batches of a fixed shape."""

import abc
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedbench.datasets.codecs.images import Pixels
from feedbench.pipelines.workloads.base import Allocate, Batch, Decoded, Draws, Sample, Workload

Resize = Callable[[Pixels, int, int, bool], NDArray[Any]]  # To rows and columns, and then flip.

MEAN = np.array([0.485, 0.456, 0.406])
STD = np.array([0.229, 0.224, 0.225])
SCALE = (1 / (255 * STD)).astype(np.float32)
OFFSET = (-MEAN / STD).astype(np.float32)


def _normalising(mean: Any, std: Any) -> NDArray[np.float32]:
    """Return the matrix that takes RGB levels, and then a 1, to normalised values."""
    return np.hstack([np.diag(1 / (255 * std)), (-mean / std)[:, None]]).astype(np.float32)


NORMALISE = _normalising(MEAN, STD)


class PictureWorkload(Workload):
    """A workload of square images. Smaller ones are padded below and right with the mean.

    As float32 they are normalised, so that is 0. As uint8, normalising is left to the device.
    """

    side: int
    others: dict[str, tuple[tuple[int, ...], type[np.generic]]]

    def __init__(self, dtype: str = "float32", mean: Any = MEAN, std: Any = STD) -> None:
        self.dtype = np.dtype(dtype)
        self.padding = np.round(255 * mean) if dtype == "uint8" else np.zeros(3)
        self._matrix = None if dtype == "uint8" else _normalising(mean, std)

    def decoding_settings(self) -> dict[str, Any]:
        return {}

    @abc.abstractmethod
    def transform(self, decoded: Decoded, draws: Draws, resize: Resize) -> Sample:
        """Return the augmented sample, whose image is what `resize` makes of the chosen part."""

    def augment(self, decoded: Decoded, draws: Draws) -> Sample:
        return self.transform(decoded, draws, opencv_resize)

    def reference(self, decoded: Decoded, draws: Draws) -> Sample:
        return self.transform(decoded, draws, self._reference_image)

    def allocate(self, count: int, empty: Allocate, channels_first: bool = False) -> Batch:
        sides = self.side, self.side
        image = (3, *sides) if channels_first else (*sides, 3), self.dtype
        columns = {"id": ((), np.int64), "image": image} | self.others
        return {name: empty((count, *shape), dtype) for name, (shape, dtype) in columns.items()}

    def write(self, batch: Batch, row: int, sample: Sample, channels_first: bool = False) -> None:
        write_image = self._write_planes if channels_first else self._write_pixels
        write_image(sample["image"], batch["image"][row])
        for name in ("id", *self.others):
            batch[name][row] = sample[name]

    def _write_pixels(self, pixels: Pixels, out: NDArray[Any]) -> None:
        rows, columns = pixels.shape[:2]
        if rows < self.side or columns < self.side:
            line = np.tile(self.padding.astype(self.dtype), (self.side, 1))
            out[rows:], out[:rows, columns:] = line, line[columns:]
            out = out[:rows, :columns]
        out[...] = pixels
        if self._matrix is not None:
            opencv().transform(out, self._matrix, out)  # Half the time of a look-up table.

    def _write_planes(self, pixels: Pixels, out: NDArray[Any]) -> None:
        rows, columns = pixels.shape[:2]
        if rows < self.side or columns < self.side:
            padding = self.padding.astype(self.dtype)[:, None, None]
            out[:, rows:], out[:, :rows, columns:] = padding, padding
            out = out[:, :rows, :columns]
        cv2 = opencv()
        if self._matrix is None:
            cv2.split(pixels, list(out))
            return
        for channel, plane in enumerate(cv2.split(pixels)):
            scale, offset = self._matrix[channel, [channel, 3]].tolist()
            cv2.addWeighted(plane, scale, plane, 0, offset, out[channel], cv2.CV_32F)

    def collate(self, samples: Iterable[Sample], count: int, empty: Allocate) -> Batch:
        batch = self.allocate(count, empty)
        for row, sample in zip(range(count), samples, strict=True):
            self.write(batch, row, sample)
        return batch

    def _reference_image(self, pixels: Pixels, rows: int, columns: int, flip: bool) -> NDArray[Any]:
        tall = _reference_resize(pixels.astype(np.float64), rows)
        image = _reference_resize(tall.swapaxes(0, 1), columns).swapaxes(0, 1)
        image = image[:, ::-1] if flip else image
        whole = np.full((self.side, self.side, 3), self.padding, self.dtype)
        whole[:rows, :columns] = image.round() if is_uint8(self) else image * SCALE + OFFSET
        return whole


def is_uint8(workload: Workload) -> bool:
    return isinstance(workload, PictureWorkload) and workload.dtype == np.uint8


@cache
def opencv() -> Any:
    """Return cv2, imported on first use: tf.data needs the workloads' constants but not OpenCV.

    A reader calls it on import, so that OpenCV counts towards the baseline and not the first batch.
    """
    import cv2

    cv2.setNumThreads(0)  # Workers give the parallelism, and OpenCV's pool breaks on a fork.
    return cv2


def opencv_resize(pixels: Pixels, rows: int, columns: int, flip: bool) -> Pixels:
    image = opencv().resize(pixels, (columns, rows))
    return opencv().flip(image, 1) if flip else image


def _reference_resize(image: NDArray[np.float64], rows: int) -> NDArray[np.float64]:
    """Resize the first axis bilinearly between pixel centres, with no antialiasing."""
    last = len(image) - 1
    position = np.clip((np.arange(rows) + 0.5) * len(image) / rows - 0.5, 0, last)
    above = position.astype(int)
    weight = (position - above)[:, None, None]
    return image[above] * (1 - weight) + image[np.minimum(above + 1, last)] * weight
