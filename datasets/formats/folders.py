"""Index images or audio in class folders or a flat one, and images with masks of the same name."""

import re
from collections import Counter

import numpy as np

from feedbench.datasets.errors import shown
from feedbench.datasets.formats.file_table import FileTable
from feedbench.datasets.found import Found
from feedbench.datasets.packed import pack

_SPLITS = {b"train", b"training", b"val", b"valid", b"validation", b"dev", b"test", b"testing"}
_MASK_FOLDER = re.compile(
    rb"gtfine|gtcoarse|segmentationclass(aug|png)?|labeledapproved_full|trimaps|ann_dir|gt|(train|val|test)annot|"
    rb"(\w+[_-])?(masks?|labels?|annotations?|segmentations?)([_-]\w+)?"
)
_IMAGE_FOLDER = re.compile(
    rb"leftimg8bit|jpegimages|img_dir|701_stillsraw_full|(\w+[_-])?(images?|imgs?)([_-]\w+)?"
)
_MASK_ENDING = re.compile(
    rb"[_.-](gt(fine|coarse)_label(train)?ids|mask|seg|segmentation|label|gt|l)$|^mask[_-]"
)
_IMAGE_ENDING = re.compile(rb"[_.-](leftimg8bit|image|img)$|^(image|img)[_-]")
_NEITHER = re.compile(
    rb"(^|/)(segmentationobject(png)?|masks_instances)/|_gt(fine|coarse)_(color|instanceids)\."
)
_ANY_MASK_WORD = re.compile(rb"(?i)gt|seg|mask|label|ann|trimap|_l\.")
_LAYOUT_FOLDER = re.compile(
    rb"jpegimages|images|annotations|labels|gtfine|leftimg8bit|segmentation\w+|previews?|\w*visuali[sz]ations?"
)
_PREFERRED = (b"gtfine_labeltrainids", b"gtfine", b"segmentationclassaug")


def scan(found: Found, kind: str) -> FileTable:
    """Index files by class: a file's first folder under the root, or under a split like `train`.

    Classes are numbered in the order of their names. Loose files are a class of their own.
    """
    names = found.files[kind]
    seen: dict[bytes, int] = {}
    splits: set[bytes] = set()

    def class_of(name: bytes) -> int:
        folders = name.split(b"/", 2)[:-1]
        if len(folders) > 1 and folders[0].lower() in _SPLITS:
            splits.add(folders.pop(0))
        return seen.setdefault(folders[0] if folders else b".", len(seen))

    labels = np.fromiter(map(class_of, names), np.int32, len(names))
    classes = sorted(seen)
    numbers = np.argsort([seen[name] for name in classes]).astype(np.int32)
    joined = " and ".join(map(shown, sorted(splits)))
    remark = f"{joined} are read as one. Name a split's folder to read it alone."
    remarks = [remark] if len(splits) > 1 else []
    if layout := [name for name in classes if _LAYOUT_FOLDER.fullmatch(name.lower())]:
        example = found.root + names[int(np.argmax(labels == seen[layout[0]]))]
        remarks.append(
            f"{shown(layout[0])} is read as a class, with {shown(example)}, but is named like a "
            "part of an annotated set. Boxes are for --workload detect, and masks for segment."
        )
    return FileTable(
        format=f"{kind}-folder",
        root=found.root,
        columns={kind: names},
        labels=numbers[labels],
        classes=list(map(shown, classes)),
        remarks=remarks,
    )


def pair_with_masks(found: Found) -> FileTable | None:
    """Return an index of images and masks, named as in Cityscapes, VOC and most home-made sets.

    Return None unless most masks have an image, which rules out a class that is named `masks`.
    """
    names = found.files["image"]
    if not _ANY_MASK_WORD.search(names.text.data):
        return None  # A shortcut, for a million files in class folders.
    masks: dict[bytes, bytes] = {}
    for name in filter(_is_mask, names):
        key = _pairing_key(name)
        masks[key] = min(masks.get(key, name), name, key=_mask_rank)
    if not masks:
        return None
    pictures = [name for name in names if not _is_mask(name) and not _NEITHER.search(name.lower())]
    pairs = [(name, masks[key]) for name in pictures if (key := _pairing_key(name)) in masks]
    # Among photos, `_l` may also mean "left" or "large", so CamVid's ending must fit most of them.
    is_camvid = all(_parts(mask)[1].endswith(b"_l") for mask in masks.values())
    is_stray = is_camvid and 2 * sum(mask.endswith(b"_L.png") for _, mask in pairs) <= len(pictures)
    if is_stray or 2 * len(pairs) < len(masks):
        return None
    keys = Counter(map(_pairing_key, pictures))
    damage = [
        f"{shown(found.root + mask)}: expected one image of the same name, but found {keys[key]}"
        for key, mask in masks.items()
        if keys[key] != 1
    ]
    pairs = [pair for pair in pairs if keys[_pairing_key(pair[0])] == 1]
    unpaired = [name for name in pictures if _pairing_key(name) not in masks]
    remarks = [
        f"Left out, for want of a mask: {len(unpaired):,} of the images, such as "
        f"{shown(found.root + name)}."
        for name in unpaired[:1]
    ]
    return FileTable(
        format="image-and-mask-folders",
        root=found.root,
        columns={"image": pack(pair[0] for pair in pairs), "mask": pack(pair[1] for pair in pairs)},
        damage=damage,
        remarks=remarks,
    )


def _parts(name: bytes) -> tuple[list[bytes], bytes]:
    *folders, file = name.lower().split(b"/")
    return folders, file.rpartition(b".")[0]


def _is_mask(name: bytes) -> bool:
    folders, stem = _parts(name)
    marked = _MASK_ENDING.search(stem) or _in_mask_folder(folders)
    return bool(marked) and not _NEITHER.search(name.lower())


def _in_mask_folder(folders: list[bytes]) -> bool:
    """Whether the innermost folder that is named for masks or for images is a mask folder."""
    for folder in reversed(folders):
        if _MASK_FOLDER.fullmatch(folder) or _IMAGE_FOLDER.fullmatch(folder):
            return bool(_MASK_FOLDER.fullmatch(folder))
    return False


def _pairing_key(name: bytes) -> bytes:
    """Return the path without the parts that say `image` or `mask`: `train_masks` gives `train`."""
    folders, stem = _parts(name)
    kept: list[bytes] = []
    for folder in folders:
        match = _MASK_FOLDER.fullmatch(folder) or _IMAGE_FOLDER.fullmatch(folder)
        kept += re.findall(rb"train|val|test", folder) if match else [folder]
    return b"/".join([*kept, _IMAGE_ENDING.sub(b"", _MASK_ENDING.sub(b"", stem))])


def _mask_rank(name: bytes) -> list[bool]:
    return [mark not in name.lower() for mark in _PREFERRED]
