"""640 x 480 JPEGs with boxes, in TFRecord shards with the Object Detection API's keys."""

from pathlib import Path

import numpy as np
import simplejpeg

from feedbench.datasets.formats import example, tfrecord
from feedbench.datasets.generators.photos import SEED, scene
from feedbench.datasets.threads import in_threads

COUNT = 256
_SHARDS = 8
_CLASSES = 80
_MEAN_BOXES = 7


def generate(folder: Path, count: int = COUNT) -> None:
    for shard, indices in enumerate(np.array_split(np.arange(count), _SHARDS)):
        path = folder / f"train-{shard:05}-of-{_SHARDS:05}"
        tfrecord.write(path, in_threads(_record, indices.tolist()))


def _record(index: int) -> bytes:
    rng = np.random.default_rng([SEED, index, 2])
    width, height = (640, 480) if rng.random() < 0.75 else (480, 640)
    boxes = rng.geometric(1 / (_MEAN_BOXES + 1)) - 1  # A few images have none.
    (top, left), (bottom, right) = np.sort(rng.random((2, 2, boxes)), axis=0)
    sides = {"ymin": top, "xmin": left, "ymax": bottom, "xmax": right}
    features = {
        "image/encoded": simplejpeg.encode_jpeg(scene(rng, width, height), 94),
        "image/object/class/label": rng.integers(1, _CLASSES + 1, boxes),
        **{f"image/object/bbox/{side}": values for side, values in sides.items()},
    }
    return example.serialise(features)
