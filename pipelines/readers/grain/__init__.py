"""The `grain` reader's settings. Its pipeline is in loader.py."""

from feedbench.pipelines.readers.base import AHEAD, Setting, WithTransforms

READER = WithTransforms(
    "Grain with threads",
    ("grain", "cv2"),
    {
        "prefetch": AHEAD,
        "transform": Setting("native is for classify (shared)", ("shared", "native")),
    },
    other_pixels={"native": "it draws its own crops"},
)
