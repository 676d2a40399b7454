"""R3D style: 16 consecutive frames, scaled to 171 x 128, with one random crop to 112 and flip."""

from collections.abc import Iterable

import numpy as np

from feedbench.datasets import fields
from feedbench.datasets.codecs import video
from feedbench.datasets.codecs.images import Pixels
from feedbench.pipelines.workloads.base import Allocate, Batch, Decoded, Draws, Sample, Workload

SIDE = 112
# Those of Kinetics-400, as torchvision's video models use them.
MEAN = np.array([0.43216, 0.394666, 0.37645])
STD = np.array([0.22803, 0.22145, 0.216989])
# For a whole row of pixels, since NumPy is slow along an axis of three.
SCALE = np.tile(1 / (255 * STD), SIDE).astype(np.float32)
OFFSET = np.tile(-MEAN / STD, SIDE).astype(np.float32)


def _crop(frames: Pixels, draws: Draws) -> Pixels:
    top, left = int(draws[0] * (video.HEIGHT - SIDE + 1)), int(draws[1] * (video.WIDTH - SIDE + 1))
    crop = frames[:, top : top + SIDE, left : left + SIDE]
    return crop[:, :, ::-1] if draws[2] < 0.5 else crop


class Video(Workload):
    draws = 3
    has_classes = True

    def decode(self, record: fields.Record) -> Decoded:
        return video.decode(record["video"]), np.array(fields.label_of(record))

    def augment(self, decoded: Decoded, draws: Draws) -> Sample:
        frames, label = decoded
        pixels = _crop(frames.view("V3"), draws)  # A pixel is copied as one item, and not as three.
        return {"video": np.ascontiguousarray(pixels).view(np.uint8), "label": label}

    def collate(self, samples: Iterable[Sample], count: int, empty: Allocate) -> Batch:
        batch = {name: empty((count,), np.int64) for name in ("id", "label")}
        batch["video"] = empty((count, video.FRAMES, SIDE, SIDE, 3), np.float32)
        for row, sample in zip(range(count), samples, strict=True):
            out = batch["video"][row].reshape(-1, len(SCALE))
            np.multiply(sample["video"].reshape(out.shape), SCALE, out=out)
            out += OFFSET
            batch["id"][row], batch["label"][row] = sample["id"], sample["label"]
        return batch

    def reference(self, decoded: Decoded, draws: Draws) -> Sample:
        frames, label = decoded
        normalised = (_crop(frames, draws) / 255 - MEAN) / STD
        return {"video": normalised.astype(np.float32), "label": label}
