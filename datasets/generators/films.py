"""H.264 videos of a moving scene, at the size to which Kinetics is usually scaled."""

from pathlib import Path

import av
import numpy as np

from feedbench.datasets.generators.photos import SEED, scene
from feedbench.datasets.threads import in_threads

COUNT = 16
_CLASSES = 4
_WIDTH, _HEIGHT = 340, 256
_FRAMES = 256
_KEYFRAME_INTERVAL = 128  # It sets the cost of a random clip. x264's own limit is 250.


def generate(folder: Path, count: int = COUNT) -> None:
    def write(index: int) -> None:
        path = folder / f"class{index % _CLASSES}" / f"{index:03}.mp4"
        path.parent.mkdir(exist_ok=True)
        film(path, index)

    list(in_threads(write, range(count)))


def film(path: Path, seed: int, frames: int = _FRAMES, interval: int = _KEYFRAME_INTERVAL) -> None:
    """Write a pan across one picture, with another moving over it."""
    rng = np.random.default_rng([SEED, seed, 6])
    behind, before = scene(rng, 2 * _WIDTH, 2 * _HEIGHT), scene(rng, _WIDTH // 2, _HEIGHT // 2)
    speeds, phases = rng.uniform(0.01, 0.04, 4), rng.uniform(0, 2 * np.pi, 4)
    with av.open(str(path), "w") as container:
        options = {"preset": "veryfast", "x264-params": f"keyint={interval}:scenecut=0:threads=1"}
        stream = container.add_stream("libx264", 30, options, width=_WIDTH, height=_HEIGHT)
        for number in range(frames):
            swings = (1 + np.sin(speeds * number + phases)) / 2
            top, left, down, across = (swings * (_HEIGHT, _WIDTH, *before.shape[:2])).astype(int)
            pixels = behind[top : top + _HEIGHT, left : left + _WIDTH].copy()
            pixels[down : down + len(before), across : across + before.shape[1]] = before
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
