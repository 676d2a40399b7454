"""Map the many names that formats and authors give a sample's fields to one standard set.

A Record may hold: `image` and `mask` (encoded or an array), `label`, `boxes` (top, left, bottom and
right, from 0 to 1), `box_classes`, `audio` (with `rate` and `span`), `text`, `points`, `features`,
`video` (a `Clip`), and `document` (a text to tokenize, or its token ids).
"""

import json
import math
import re
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedbench.datasets.codecs import images

Record = dict[str, Any]

IMAGE_SUFFIXES = "jpg jpeg jpe jfif png webp bmp tif tiff gif ppm pgm".split()
AUDIO_SUFFIXES = "wav flac mp3 ogg opus aiff aif sph".split()
VIDEO_SUFFIXES = "mp4 m4v mov mkv webm".split()
UNREAD_SUFFIXES = "avif heic heif jxl jp2 exr dcm m4a aac wma avi mpg mpeg flv wmv".split()
NO_LABEL = -1  # For a sample whose label is absent, or is not one whole number.
MEDIA = ("image", "audio", "points")
NAMES = {
    "mask": "mask masks image/segmentation/class/encoded segmentation segmentation_mask seg "
    "annotation mask_path",
    "image": "image images image/encoded img imgs image_raw image_bytes image_path train_images",
    "audio": "audio wav waveform waveforms audio/encoded speech audio_filepath audio_path "
    "wav_filename wav_path",
    "points": "points coords coordinates voxels xyz pos",
    "features": "features feats feature values feat",
    "label": "label labels cls class image/class/label y y_train target targets category class_id "
    "train_labels arr_1",
    "text": "text txt transcript transcription sentence wrd words",
    "boxes": "boxes bboxes",
    "box_classes": "box_classes image/object/class/label objects/label classes",
    "rate": "rate sample_rate sampling_rate sr",
}
_ALIASES = {alias: name for name, aliases in NAMES.items() for alias in aliases.split()}
_PREFERENCE = {alias: rank for rank, alias in enumerate(_ALIASES)}
VAGUE = ("x", "x_train", "data", "arr_0", "npy")
_DOCUMENT_KEYS = ("text", "content", "document", "input_ids", "tokens", "sentence")
BOX_SIDES = [f"image/object/bbox/{side}" for side in ("ymin", "xmin", "ymax", "xmax")]


def field_of(key: str) -> str | None:
    """Return the standard field for a key, or for a tar member's suffix such as `mask.png`."""
    key = key.strip().lower()
    stem, _, suffix = key.rpartition(".")
    if key in _ALIASES or stem in _ALIASES:
        field = _ALIASES.get(key) or _ALIASES[stem]
        return "mask" if field == "label" and suffix in IMAGE_SUFFIXES else field
    return "image" if suffix in IMAGE_SUFFIXES else "audio" if suffix in AUDIO_SUFFIXES else None


def is_alias(key: str) -> bool:
    return key in _ALIASES


def document_key(keys: Collection[str]) -> str | None:
    by_name = {key.strip().lower(): key for key in keys}
    return next((by_name[name] for name in _DOCUMENT_KEYS if name in by_name), None)


def renamed(values: Mapping[str, Any], chosen: Mapping[str, str]) -> Mapping[str, Any]:
    """Return the values with `--field`'s keys renamed, less other keys for those fields."""
    if not chosen:
        return values
    rest = [key for key in values if key not in chosen.values() and field_of(key) not in chosen]
    own = {name: values[key] for name, key in chosen.items() if key in values}
    return {key: values[key] for key in rest} | own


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
    """Return which kind of media `values` holds, and under which key."""
    chosen = keys_by_field(tuple(values))
    for field in MEDIA:
        if field in chosen:
            return field, chosen[field]
    for key in values:
        shape, dtype = list(getattr(values[key], "shape", ())), getattr(values[key], "dtype", None)
        if key.lower() in VAGUE and len(shape) > 1 and dtype is not None:
            is_cloud = len(shape) <= 3 and shape[-1] == 3 and dtype != np.uint8
            if is_cloud or len(shape) > 2:
                return "points" if is_cloud else "image", key
    return None


def canonical(raw: Mapping[str, Any], chosen: Mapping[str, str]) -> Record:
    if isinstance(raw.get("json"), bytes) and isinstance(extra := json.loads(raw["json"]), dict):
        raw = {key: value for key, value in extra.items() if field_of(key) not in MEDIA} | {**raw}
    raw = {key: value for key, value in renamed(raw, chosen).items() if value is not None}
    record = {field: raw[key] for field, key in keys_by_field(tuple(raw)).items()}
    if main := main_field(raw):
        record[main[0]] = raw[main[1]]
    if "image" in record and np.ndim(record.get("label", 0)) >= 2:
        record.setdefault("mask", record.pop("label"))
    for field in ("label", "rate", "text"):
        if (scalar := _scalar(record.pop(field, None))) is not None:
            record[field] = scalar
    if BOX_SIDES[0] in raw:
        record["boxes"] = np.array([raw.get(side, ()) for side in BOX_SIDES], np.float32).T
    elif "objects/bbox" in raw:  # As TensorFlow Datasets has them.
        record["boxes"] = np.reshape(raw["objects/bbox"], (-1, 4))
    elif "boxes" in record and "image" in record:
        record["boxes"] = _corners(record["boxes"], record["image"])
        record.setdefault("box_classes", raw.get("labels", ()))
    shape = [_scalar(raw.get(side)) for side in ("height", "width")]
    if isinstance(record.get("image"), bytes) and all(isinstance(side, int) for side in shape):
        record["image"] = _raw_pixels(record["image"], *shape)
    elif isinstance(image := record.get("image"), np.ndarray) and image.ndim == 1:
        record["image"] = _unflattened(image, *shape)
    return record


def _unflattened(values: NDArray[Any], height: Any, width: Any) -> NDArray[Any]:
    """Return a flat list of pixels as an image of the given size, or else as a square one."""
    if isinstance(height, int) and isinstance(width, int) and height > 0 and width > 0:
        return values if values.size % (height * width) else values.reshape(height, width, -1)
    for channels in (1, 3):
        if (side := math.isqrt(values.size // channels)) ** 2 * channels == values.size > 3:
            return values.reshape(side, side, channels)
    return values


def _raw_pixels(stored: bytes, height: int, width: int) -> images.Stored:
    has_that_size = len(stored) in (height * width, height * width * 3)
    if not has_that_size or images.looks_whole(stored, stored):
        return stored
    return np.frombuffer(stored, np.uint8).reshape(height, width, -1)


def _scalar(value: Any) -> Any:
    """Return the one number or text in `value`, or a one-hot vector's index, or else None."""
    if isinstance(value, bytes | str):
        return value.strip().encode() if isinstance(value, str) else value.strip()
    array = np.asarray(value).ravel()
    if array.size == 1 and isinstance(item := array.item(), bytes | str | int | float):
        return _scalar(item) if isinstance(item, bytes | str) else item
    one_hot = array.dtype.kind in "biuf" and np.count_nonzero(array) == 1 and array.max() == 1
    return int(array.argmax()) if one_hot else None


def _corners(boxes: Any, image: Any) -> Any:
    """Convert torchvision's boxes (left, top, right, bottom; pixels or 0 to 1) to a Record's."""
    given = np.asarray(_array(boxes), np.float32)
    if given.ndim > 1 and given.size and given.shape[-1] != 4:
        raise ValueError(f"expected 4 numbers a box, but found boxes of shape {given.shape}")
    corners = given.reshape(-1, 4)[:, [1, 0, 3, 2]]
    in_pixels = corners.size and corners.max() > 2
    return corners / np.tile(images.size(image), 2) if in_pixels else corners


def class_numbers(names: Iterable[str]) -> dict[str, int]:
    """Number classes in the order of their names. If all are numbers, they stay as they are."""
    ordered = sorted(names)
    if are_numbers(ordered):
        return {name: int(float(name)) for name in sorted(ordered, key=float)}
    return {name: number for number, name in enumerate(ordered)}


def are_numbers(names: Iterable[str]) -> bool:
    return all(re.fullmatch(r"-?\d{1,9}(\.0+)?", name) for name in names)


def label_of(record: Record) -> int:
    try:
        return int(record.get("label", NO_LABEL))
    except (ValueError, OverflowError):
        return NO_LABEL


def boxes_of(record: Record) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Return the boxes, perhaps none, and their classes, which are 0 if the record has none."""
    boxes = np.asarray(record.get("boxes", ()), np.float32).reshape(-1, 4)
    # Real boxes overhang a little. Ones that are inside out or far outside are in other units.
    if wrong := [*boxes[~((boxes[:, 2:] >= boxes[:, :2]) & (boxes[:, 2:] <= 2)).all(axis=1)]]:
        raise ValueError(f"expected top, left, bottom and right from 0 to 1, but found {wrong[0]}")
    classes = np.asarray(_array(record.get("box_classes", ()))).ravel()
    if len(classes) != len(boxes) or classes.dtype.kind not in "iuf":
        classes = np.zeros(len(boxes))
    return np.clip(boxes, 0, 1), classes.astype(np.int64)


def point_cloud(record: Record) -> tuple[NDArray[Any], NDArray[np.float32]]:
    """Return points x 3 and points x features, which default to any further columns, else 1."""
    points = np.asarray(_array(record["points"]))
    if points.ndim == 1 and points.size % 3 == 0:
        points = points.reshape(-1, 3)
    if points.ndim != 2 or points.shape[1] < 3 or not len(points) or points.dtype.kind not in "iuf":
        raise ValueError(f"expected points x 3, but found {points.dtype} of shape {points.shape}")
    if not np.isfinite(points).all():
        raise ValueError("expected finite coordinates, but found NaN or infinity")
    features = np.asarray(_array(record.get("features", points[:, 3:])), np.float32)
    if not features.size:
        return points[:, :3], np.ones((len(points), 1), np.float32)
    if features.ndim == 2 and len(features) != len(points):
        features = features.T
    if features.size % len(points) or (features.ndim > 1 and len(features) != len(points)):
        raise ValueError(f"expected features for {len(points)} points, but found {features.shape}")
    return points[:, :3], features.reshape(len(points), -1)


def _array(value: Any) -> Any:
    if not isinstance(value, bytes):
        return value
    if (array := images.as_array(value)) is None:
        raise ValueError(f"expected an array, but it starts with {value[:16]!r}")
    return array
