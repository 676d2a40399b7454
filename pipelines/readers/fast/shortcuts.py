"""How `fast` makes a workload's samples with less work than the workload's own code does."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import simplejpeg

from feedbench.datasets import fields
from feedbench.datasets.codecs import images, partial_jpeg
from feedbench.datasets.codecs.images import Pixels
from feedbench.datasets.fields import Record
from feedbench.model.errors import Unsupported
from feedbench.pipelines.readers.fast import png, turbojpeg
from feedbench.pipelines.workloads.base import Decoded, Draws, Sample, Workload
from feedbench.pipelines.workloads.classify import Classify, Crop
from feedbench.pipelines.workloads.pictures import opencv, opencv_resize
from feedbench.pipelines.workloads.segment import Segment
from feedbench.system.logs import tolerate

# The array, if there is one, is where the image is wanted. Using it spares a copy.
Load = Callable[[Draws, Pixels | None, Record], Sample]
Augment = Callable[[Decoded, Draws], Sample]
DecodeCrop = Callable[[bytes, tuple[int, int], Crop, int], Pixels | None]

_cv2 = opencv()
_CONTEXT = 4  # Colour is smoothed across pixels, so those at a crop's edge need their neighbours.
_BLOCK_WIDTHS = {"444": 8, "Gray": 8, "440": 8, "422": 16, "420": 16}


def default_decode() -> str:
    with tolerate(Unsupported):
        turbojpeg.library()
        return "cropped"
    return "exact"


def of(workload: Workload, decode: str) -> tuple[Load, Augment]:
    """Return a quicker `load` and `augment`. Only decode=scaled changes a sample."""
    augment: Augment = workload.augment
    if workload.name == "speech":
        augment = partial(workload.augment, magnitudes=_magnitudes)  # type: ignore[call-arg]
    if isinstance(workload, Classify):
        how: dict[str, DecodeCrop] = {
            "exact": _top_rows,
            "cropped": _only_the_crop,
            "scaled": partial_jpeg.decode_roughly,
        }
        return partial(_classify, workload, how[decode]), augment
    if isinstance(workload, Segment):
        return partial(_segment, workload), augment
    return lambda draws, _, record: augment(workload.decode(record), draws), augment


def _classify(
    workload: Classify, decode: DecodeCrop, draws: Draws, out: Pixels | None, record: Record
) -> Sample:
    stored, side, pixels = record["image"], workload.side, None
    if size := images.plain_jpeg_size(stored):
        crop = workload.choose_crop(*size, draws)
        pixels = decode(stored, size, crop, side)
    elif picture := png.Png.of(stored, png.COLOUR):
        top, left, rows, columns, _ = crop = workload.choose_crop(*picture.size, draws)
        pixels = picture.window(slice(top, top + rows), slice(left, left + columns))
    if pixels is None:
        return workload.load(record, draws)
    image = _cv2.resize(pixels, (side, side), out)
    if crop.flip:
        _cv2.flip(image, 1, image)
    return {"image": image, "label": fields.label_of(record)}


def _top_rows(encoded: bytes, size: tuple[int, int], crop: Crop, side: int) -> Pixels:
    return crop.of(partial_jpeg.decode_top(encoded, *size, crop.top + crop.height))


def _only_the_crop(encoded: bytes, size: tuple[int, int], crop: Crop, side: int) -> Pixels | None:
    top, left, rows, columns, _ = crop
    if not (block := _BLOCK_WIDTHS.get(simplejpeg.decode_jpeg_header(encoded)[3])):
        return None
    first = max(0, left - _CONTEXT) // block * block  # A region starts at the left of a block.
    width = min(size[1], left + columns + _CONTEXT) - first
    decoded = turbojpeg.of_this_thread().decode(encoded, top, first, rows, width)
    shape, strides = (rows, columns, 3), (3 * width, 3, 1)
    return decoded and np.ndarray(shape, np.uint8, decoded, 3 * (left - first), strides)


def _segment(workload: Segment, draws: Draws, out: Pixels | None, record: Record) -> Sample:
    if picture := png.Png.of(record["image"], png.COLOUR):
        mask = None if record.get("mask_coding") else png.Png.of(record["mask"], png.IDS)
        part, how = workload.choose_part(picture.size, draws)
        if mask and mask.size == picture.size:
            pixels, ids = picture.window(*part), mask.window(*part)
            if pixels is not None and ids is not None:
                return workload.resized(pixels, ids, how, opencv_resize)
    return workload.load(record, draws)


def _magnitudes(frames: Any) -> Any:
    """Return what NumPy's `abs(rfft(frames))` does, for rows of even length."""
    count, length = frames.shape
    packed = _cv2.dft(frames, flags=_cv2.DFT_ROWS)  # The first and last bins are real.
    magnitudes = np.empty((count, length // 2 + 1), np.float32)
    np.abs(packed[:, 1:-1].view(np.complex64), out=magnitudes[:, 1:-1])
    np.abs(packed[:, :: length - 1], out=magnitudes[:, :: length // 2])
    return magnitudes
