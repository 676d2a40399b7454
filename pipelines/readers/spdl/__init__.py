"""The `spdl` reader's settings. Its pipeline is in loader.py."""

from feedbench.pipelines.readers.base import AHEAD, Setting, WithTransforms

READER = WithTransforms(
    "SPDL with threads",
    ("spdl", "cv2"),
    {
        "prefetch": AHEAD,
        "transform": Setting("native is for classify (shared)", ("shared", "native")),
    },
    other_pixels={"native": "FFmpeg decodes, and its quickest scaler samples on another grid"},
)
