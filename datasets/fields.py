"""Give one name to what formats and authors name in many ways.

A Record may hold: `image` and `mask` (encoded or an array), `label`, `boxes` (top, left, bottom and
right, from 0 to 1), `box_classes`, `audio` (with `rate` and `span`), `text`, `points`, `features`.
"""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedbench.datasets import images

Record = dict[str, Any]

IMAGE_SUFFIXES = "jpg jpeg jpe jfif png webp bmp tif tiff gif ppm pgm".split()
AUDIO_SUFFIXES = "wav flac mp3 ogg opus aiff aif sph".split()
MEDIA = ("image", "audio", "points")
NAMES = {
    "mask": "mask masks image/segmentation/class/encoded segmentation segmentation_mask seg "
    "annotation mask_path",
    "image": "image images image/encoded img imgs image_raw image_bytes image_path",
    "audio": "audio wav waveform waveforms audio/encoded speech audio_filepath audio_path "
    "wav_filename wav_path",
    "points": "points coords coordinates voxels xyz pos",
    "features": "features feats feature values feat",
    "label": "label labels cls class image/class/label y y_train target targets category class_id",
    "text": "text txt transcript transcription sentence wrd words",
    "boxes": "boxes bboxes",
    "box_classes": "box_classes image/object/class/label classes",
    "rate": "rate sample_rate sampling_rate sr",
}
_ALIASES = {alias: name for name, aliases in NAMES.items() for alias in aliases.split()}
_PREFERENCE = {alias: rank for rank, alias in enumerate(_ALIASES)}
_VAGUE = ("x", "x_train", "data", "arr_0", "npy")
BOX_SIDES = [f"image/object/bbox/{side}" for side in ("ymin", "xmin", "ymax", "xmax")]


def field_of(key: str) -> str | None:
    """`key` may be a tar member's suffix, such as `jpg` or `mask.png`."""
    key = key.strip().lower()
    stem, _, suffix = key.rpartition(".")
    if key in _ALIASES or stem in _ALIASES:
        field = _ALIASES.get(key) or _ALIASES[stem]
        return "mask" if field == "label" and suffix in IMAGE_SUFFIXES else field
    return "image" if suffix in IMAGE_SUFFIXES else "audio" if suffix in AUDIO_SUFFIXES else None


@lru_cache(maxsize=64)
def keys_by_field(keys: tuple[str, ...]) -> dict[str, str]:
    chosen: dict[str, str] = {}
    for key in sorted(keys, key=lambda key: _PREFERENCE.get(key.strip().lower(), len(_ALIASES))):
        if field := field_of(key):
            chosen.setdefault(field, key)
    if "image" in chosen and "mask" not in chosen and {"jpg", "png"} <= set(keys):
        chosen |= {"image": "jpg", "mask": "png"}
    return chosen


def main_field(values: Mapping[str, Any]) -> tuple[str, str] | None:
    """Which kind of media `values` holds, and under which key."""
    chosen = keys_by_field(tuple(values))
    for field in MEDIA:
        if field in chosen:
            return field, chosen[field]
    for key in values:
        shape, dtype = list(getattr(values[key], "shape", ())), getattr(values[key], "dtype", None)
        if key.lower() in _VAGUE and len(shape) > 1 and dtype is not None:
            is_cloud = len(shape) <= 3 and shape[-1] == 3 and dtype != np.uint8
            if is_cloud or len(shape) > 2:
                return "points" if is_cloud else "image", key
    return None


def canonical(raw: Mapping[str, Any]) -> Record:
    if isinstance(raw.get("json"), bytes) and isinstance(extra := json.loads(raw["json"]), dict):
        raw = {key: value for key, value in extra.items() if field_of(key) not in MEDIA} | {**raw}
    record = {field: raw[key] for field, key in keys_by_field(tuple(raw)).items()}
    if main := main_field(raw):
        record[main[0]] = raw[main[1]]
    for field in ("label", "rate", "text"):
        if field in record:
            record[field] = _scalar(record[field])
    if BOX_SIDES[0] in raw:
        record["boxes"] = np.array([raw.get(side, ()) for side in BOX_SIDES], np.float32).T
    elif "boxes" in record and "image" in record:
        record["boxes"] = _corners(record["boxes"], record["image"])
        record.setdefault("box_classes", raw.get("labels", ()))
    if isinstance(record.get("image"), bytes) and "height" in raw and "width" in raw:
        shape = _scalar(raw["height"]), _scalar(raw["width"])
        if len(record["image"]) in (shape[0] * shape[1] * depth for depth in (1, 3)):
            record["image"] = np.frombuffer(record["image"], np.uint8).reshape(*shape, -1)
    return record


def _scalar(value: Any) -> Any:
    if isinstance(value, bytes | str):
        return value.strip().encode() if isinstance(value, str) else value.strip()
    array = np.asarray(value).ravel()
    if array.size == 1:
        return array.item() if array.dtype.kind in "biuf" else _scalar(array.item())
    return int(array.argmax()) if array.size and array.dtype.kind in "biuf" else 0  # One-hot.


def _corners(boxes: Any, image: Any) -> Any:
    """From left, top, right and bottom, in pixels or from 0 to 1, as torchvision has them."""
    corners = np.asarray(_array(boxes), np.float32).reshape(-1, 4)[:, [1, 0, 3, 2]]
    return (
        corners / np.tile(images.size(image), 2) if corners.size and corners.max() > 2 else corners
    )


def label_of(record: Record) -> int:
    """A container's label that is not a number counts as 0: it costs the same to deliver."""
    try:
        return int(record.get("label", 0))
    except ValueError:
        return 0


def boxes_of(record: Record) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """An image with no boxes has an empty list. Boxes with no classes are all of class 0."""
    boxes = np.asarray(record.get("boxes", ()), np.float32).reshape(-1, 4)
    classes = np.asarray(_array(record.get("box_classes", ()))).ravel()
    if len(classes) != len(boxes) or classes.dtype.kind not in "iuf":
        classes = np.zeros(len(boxes))
    return np.clip(boxes, 0, 1), classes.astype(np.int64)


def point_cloud(record: Record) -> tuple[NDArray[Any], NDArray[np.float32]]:
    """Points x 3, and points x features. Further columns are features; with none, it is 1."""
    points = np.asarray(_array(record["points"]))
    if points.ndim == 1 and points.size % 3 == 0:
        points = points.reshape(-1, 3)
    if points.ndim != 2 or points.shape[1] < 3 or not len(points) or points.dtype.kind not in "iuf":
        raise ValueError(f"expected points x 3, but found {points.dtype} of shape {points.shape}")
    if not np.isfinite(points).all():
        raise ValueError("expected finite coordinates, but found NaN or infinity")
    features = np.asarray(_array(record.get("features", points[:, 3:])), np.float32)
    if features.size % len(points):
        raise ValueError(f"expected features for {len(points)} points, but found {features.shape}")
    return points[:, :3], features.reshape(len(points), -1) if features.size else np.ones(
        (len(points), 1), np.float32
    )


def _array(value: Any) -> Any:
    if not isinstance(value, bytes):
        return value
    if (array := images.as_array(value)) is None:
        raise ValueError(f"expected an array, but it starts with {value[:16]!r}")
    return array
