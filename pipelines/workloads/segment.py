"""DeepLabv3+ style: scale by 0.5 to 2, crop to 769, flip. The mask follows by nearest pixel."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedbench.datasets.codecs import masks
from feedbench.datasets.fields import Record
from feedbench.datasets.source import Source
from feedbench.pipelines.workloads.base import Decoded, Draws, Sample
from feedbench.pipelines.workloads.pictures import MEAN, STD, PictureWorkload, Resize

How = tuple[int, int, bool]  # The rows and columns to resize to, and whether to flip.

SIDE = 769
SCALES = (0.5, 2.0)


def _nearest(source: int, target: int) -> NDArray[np.int64]:
    return (2 * np.arange(target) + 1) * source // (2 * target)


def _scaled_mask(mask: NDArray[Any], rows: int, columns: int, flip: bool) -> NDArray[Any]:
    across = _nearest(mask.shape[1], columns)[:: -1 if flip else 1]
    scaled = np.full((SIDE, SIDE), masks.ignored(mask.dtype), mask.dtype)
    scaled[:rows, :columns] = mask[_nearest(mask.shape[0], rows)].take(across, axis=1)
    return scaled


class Segment(PictureWorkload):
    draws = 4
    side = SIDE

    def __init__(
        self, dtype: str = "float32", mean: Any = MEAN, std: Any = STD, wide_ids: bool = False
    ) -> None:
        super().__init__(dtype, mean, std)
        self.wide_ids = wide_ids

    def decoding_settings(self) -> dict[str, Any]:
        return {"wide_ids": True} if self.wide_ids else {}  # False would change cache keys.

    @property
    def others(self) -> dict[str, Any]:  # type: ignore[override]
        return {"mask": ((SIDE, SIDE), np.int32 if self.wide_ids else np.uint8)}

    def adapted(self, source: Source, first: Record) -> Source:
        if source.mask_coding and source.mask_coding.wide:
            self.wide_ids = True
        return source

    def decode(self, record: Record) -> Decoded:
        return masks.decode_pair(record)

    def transform(self, decoded: Decoded, draws: Draws, resize: Resize) -> Sample:
        pixels, mask = decoded
        part, how = self.choose_part(mask.shape, draws)
        return self.resized(pixels[part], mask[part], how, resize)

    def choose_part(self, size: tuple[int, ...], draws: Draws) -> tuple[tuple[slice, slice], How]:
        """Return the part that the crop comes from, since only that need be resized."""
        reach = math.ceil(SIDE / (SCALES[0] + (SCALES[1] - SCALES[0]) * draws[0]))
        rows, columns = (min(reach, length) for length in size)
        top, left = int(draws[1] * (size[0] - rows + 1)), int(draws[2] * (size[1] - columns + 1))
        part = slice(top, top + rows), slice(left, left + columns)
        return part, (-(-rows * SIDE // reach), -(-columns * SIDE // reach), draws[3] < 0.5)

    def resized(self, pixels: NDArray[Any], mask: NDArray[Any], how: How, resize: Resize) -> Sample:
        return {"image": resize(pixels, *how), "mask": _scaled_mask(mask, *how)}
