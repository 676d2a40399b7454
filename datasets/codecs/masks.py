"""Decode masks to class ids, in whichever way a dataset stores them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedbench.datasets.codecs import images

MAX_COLOURS = 255


class Coding(NamedTuple):
    """`wide` ids may exceed 255. With `values`, a pixel's id is its value's index there."""

    wide: bool = False
    values: tuple[int, ...] = ()
    in_colour: bool = False  # Whether the values are 0xRRGGBB.


def ignored(dtype: Any) -> int:
    """Return the id that means "ignore" in masks of this type, which also pads a crop."""
    return 255 if dtype == np.uint8 else -1


def stored_values(stored: images.Stored, as_colour: bool = False) -> tuple[NDArray[Any], bool]:
    """Return each pixel's value or palette index, and whether the values are 0xRRGGBB."""
    mask = images.as_array(stored)
    if mask is None:
        with images.opened(stored) as image:
            mask = np.asarray(image.convert("RGB") if as_colour else image)
            mask = mask.astype(np.uint8) if image.mode == "1" else mask
    if mask.ndim not in (2, 3) or not mask.size or mask.dtype.kind not in "biuf":
        raise ValueError(f"expected a mask, but found {mask.dtype} of shape {mask.shape}")
    if mask.ndim == 2:
        return mask, False
    colours = mask[..., : 3 if mask.shape[2] >= 3 else 1]
    if not as_colour and (colours == colours[..., :1]).all():
        return mask[..., 0], False
    red, green, blue = np.moveaxis(colours.astype(np.int32), 2, 0)
    return red << 16 | green << 8 | blue, True


def decode(stored: images.Stored, coding: Coding | None = None) -> NDArray[Any]:
    """Return height x width class ids: uint8, or int32 if they are wide."""
    coding = coding or Coding()
    mask, in_colour = stored_values(stored, coding.in_colour)
    if in_colour and not coding.in_colour:
        raise ValueError("expected a mask of class ids, gray or palette, but it is in colour")
    if coding.values:
        known = np.array(coding.values)
        ids = np.searchsorted(known, mask).clip(max=len(known) - 1)
        if (unknown := known[ids] != mask).any():
            found = mask[unknown][0]
            raise ValueError(f"expected the {len(known)} values of the others, but it has {found}")
        mask = ids
    elif mask.dtype != np.uint8 and mask.max() > (most := 2**31 - 1 if coding.wide else 255):
        raise ValueError(f"expected class ids up to {most}, but the mask holds {mask.max()}")
    return np.ascontiguousarray(mask, np.int32 if coding.wide else np.uint8)


def decode_pair(record: Mapping[str, Any]) -> tuple[images.Pixels, NDArray[Any]]:
    pixels, ids = images.decode(record["image"]), decode(record["mask"], record.get("mask_coding"))
    if pixels.shape[:2] != ids.shape:
        raise ValueError(f"expected a mask of {pixels.shape[:2]} pixels, but it has {ids.shape}")
    return pixels, ids


def distinct(mask: NDArray[Any]) -> set[int]:
    flat = mask.ravel()
    changes = flat[np.append(True, flat[1:] != flat[:-1])]  # Far fewer to sort than the pixels.
    return set(np.unique(changes).tolist())
