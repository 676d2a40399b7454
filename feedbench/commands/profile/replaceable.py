"""Tell from a pipeline's stages whether `FastLoader` could do their work."""

from collections.abc import Iterator

from feedbench.frameworks.registry import FRAMEWORKS
from feedbench.model.codes import Code
from feedbench.model.findings import Finding
from feedbench.model.result import Stage

_LIBRARIES = tuple(filter(None, (each.vision_folder for each in FRAMEWORKS.values())))
_FOLDERS = {"ImageFolder", "DatasetFolder"}
_DONE_BY_IT = _FOLDERS | set(
    "decode RandomResizedCrop RandomHorizontalFlip Resize CenterCrop ToTensor PILToTensor ToImage "
    "ToDtype ConvertImageDtype ToPureTensor Normalize Transpose Compose".split()
)
_LEAST_SHARE = 0.25  # With less, the loader could become at most a third faster.


def findings(stages: list[Stage]) -> Iterator[Finding]:
    """A stage counts only if it is the library's own: a user's `Resize` may do anything."""
    of_libraries = [each for each in stages if (each.where or "").startswith(_LIBRARIES)]
    known = [each for each in of_libraries if each.name in _DONE_BY_IT]
    names, share = {each.name for each in known}, sum(each.share for each in known)
    trains = "RandomResizedCrop" in names
    if not names & _FOLDERS or not (trains or "Resize" in names) or share < _LEAST_SHARE:
        return
    others = [each.name for each in stages if each.where and each not in known]
    call = f"feedbench.FastLoader(FOLDER{'' if trains else ', train=False'})"
    crop = "a random resized crop and a flip" if trains else "a resize and a centre crop"
    message = (
        f"This is an image-folder pipeline, and {call} could replace it. It does {crop}, with no "
        f"antialiasing, in place of stages that take {share:.0%} of a sample's time. "
    )
    if others:
        message += f"It has no {', '.join(others)}: give that as its `transform`. "
    message += "To see its speed here: feedbench run fast --data FOLDER"
    evidence = {"replaces": sorted(names), "share": share, "others": others}
    yield Finding(Code.REPLACEABLE, "info", message, evidence)
