"""Leave out the previews that labelling tools export beside the images that they show."""

import re

from feedbench.datasets.errors import shown
from feedbench.datasets.packed import PackedStrings, pack

_WORD = rb"(?:visuali[sz](?:ations?|ed)|previews?|thumb(?:nail)?s?|overlays?|vi[sz]|rendered)"
_HINT = re.compile(rb"(?i)vi[sz]|preview|thumb|overlay|rendered|masks_human|pseudo_color")
# labelme's SegmentationClassVisualization, Supervisely's masks_human, PaddleSeg's pseudo_color.
_FOLDER = re.compile(rb"(?:.*[_ -])?%s|\w*visuali[sz]ation|masks_human|pseudo_color\w*" % _WORD)
_ENDING = re.compile(rb"[_.-]%s$" % _WORD)


def without_previews(root: bytes, names: PackedStrings) -> tuple[PackedStrings, list[str]]:
    """Return the other images, and a remark. A preview is named like one, and has an original."""
    if not _HINT.search(names.text.data):
        return names, []
    suspects = {name for name in names if _is_named_as_one(name.lower())}
    originals = {_stem(name) for name in names if name not in suspects} if suspects else set()
    previews = {name for name in suspects if _ENDING.sub(b"", _stem(name)) in originals}
    if 2 * len(previews) <= len(suspects):  # A class may be named "thumbs".
        return names, []
    remark = (
        f"Left out, as previews of other images: {len(previews):,} files, such as "
        f"{shown(root + min(previews))}. If they are data, rename them."
    )
    return pack(name for name in names if name not in previews), [remark]


def _stem(name: bytes) -> bytes:
    return name.lower().rpartition(b"/")[2].rpartition(b".")[0]


def _is_named_as_one(name: bytes) -> bool:
    return any(map(_FOLDER.fullmatch, name.split(b"/")[:-1])) or bool(_ENDING.search(_stem(name)))
