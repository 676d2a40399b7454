"""Index COCO's instances JSON. An image with no box is a sample too."""

import os
import re
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from feedbench.datasets import images
from feedbench.datasets.errors import UNREADABLE, DatasetError, shown
from feedbench.datasets.formats import manifest
from feedbench.datasets.formats.file_table import Boxes, FileTable, find_root, read_file, read_text
from feedbench.datasets.packed import pack
from feedbench.datasets.source import Found

_MAX_CANDIDATES = 32


class _Image(msgspec.Struct, gc=False):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    bbox: tuple[float, ...] = ()
    category_id: Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)] = 0
    iscrowd: int | bool = 0


class _Category(msgspec.Struct):
    name: str = ""


class _Coco(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation] = []
    categories: list[_Category] = []


def in_folder(found: Found) -> FileTable | None:
    """Return an index of the COCO annotations among a folder's images, if there are any."""
    paths = found.paths("json") if "json" in found.files else []
    named = [path for path in paths if re.search(rb"instances|coco", os.path.basename(path))]
    candidates = named or (paths if len(paths) <= _MAX_CANDIDATES else [])
    annotated = [path for path in candidates if named or _is_coco(path)]
    return _index(_single_file(annotated, found.data)) if annotated else None


def _is_coco(path: bytes) -> bool:
    return bool(re.search(r'"images"\s*:\s*\[\s*(\{|\]|$)', read_text(path)))


def scan(found: Found, kind: str) -> FileTable:
    if not any(map(_is_coco, paths := found.paths(kind))):
        return manifest.scan(found, kind)
    return _index(_single_file(paths, found.data))


def _single_file(paths: list[bytes], data: str) -> bytes:
    if len(paths) > 1:
        names = ", ".join(map(shown, paths[:4]))
        raise DatasetError(f"{data} holds {len(paths)} annotation files; name one of them: {names}")
    return paths[0]


def _index(path: bytes) -> FileTable:
    try:
        content = read_text(path).encode(errors="replace")
        coco = msgspec.json.decode(content, type=_Coco, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise DatasetError(f"{shown(path)}: expected COCO JSON: {error}") from None
    names = [image.file_name.replace("\\", "/") for image in coco.images]
    root = _image_root(Path(os.fsdecode(path)), names)
    rows = {str(image.id): row for row, image in enumerate(coco.images)}
    boxed = [each for each in coco.annotations if each.bbox and not each.iscrowd]
    damage = []
    if strays := sorted({str(each.image_id) for each in boxed} - rows.keys()):
        ids = ", ".join(strays[:5])
        damage.append(f"{shown(path)}: expected images for the boxes of ids {ids}")
    if wrong := [each.image_id for each in boxed if len(each.bbox) != 4]:
        raise DatasetError(f"{shown(path)}: expected 4 numbers in each bbox of image {wrong[0]}")
    boxed = [each for each in boxed if str(each.image_id) in rows]
    boxed.sort(key=lambda each: rows[str(each.image_id)])
    owners = np.array([rows[str(each.image_id)] for each in boxed], np.int64)
    paths = [os.fsencode(os.path.join(root, name)) for name in names]
    sizes = np.array([*map(_size, coco.images, paths)], np.float32).reshape(-1, 2)
    left, top, width, height = np.array([each.bbox for each in boxed], np.float32).reshape(-1, 4).T
    corners = np.stack([top, left, top + height, left + width], axis=1) / np.tile(sizes[owners], 2)
    classes = np.array([each.category_id for each in boxed], np.int64)
    bounds = np.searchsorted(owners, np.arange(len(names) + 1))
    return FileTable(
        format="coco",
        root=b"",
        columns={"image": pack(paths)},
        described_by=(path,),
        boxes=Boxes(corners.astype(np.float32), classes, bounds),
        classes=[category.name for category in coco.categories] or None,
        damage=damage,
    )


def _size(image: _Image, path: bytes) -> tuple[float, float]:
    if image.height and image.width:
        return image.height, image.width
    try:
        return images.size(read_file(path))
    except UNREADABLE:
        return 1, 1  # Reading the image names its fault.


def _image_root(annotations: Path, names: list[str]) -> str:
    """Return the folder of the images, such as `val2017` for `instances_val2017.json`."""
    prefix, split = annotations.stem.partition("_")[0], annotations.stem.rpartition("_")[2]
    inside = split, f"images/{split}", "", "images", "data", "JPEGImages", prefix
    roots = [str(base / folder) for base in annotations.parents[:2] for folder in inside]
    for name in names[:20]:
        if root := find_root(name, roots):
            return root
    if not names:
        return ""
    raise DatasetError(
        f"{annotations}: expected {names[0]} beside it or one folder up, "
        f"or there in {split}/ or images/"
    )
