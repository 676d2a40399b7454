"""SPDL as its ImageNet example has it: `spdl.io` decodes, crops and scales in FFmpeg's filters."""

from functools import partial
from typing import Any

import numpy as np
import spdl.io

from feedbench.datasets import fields
from feedbench.datasets.codecs import images
from feedbench.pipelines.task import Key, Task
from feedbench.pipelines.workloads import pictures
from feedbench.pipelines.workloads.base import Batch, Draws
from feedbench.pipelines.workloads.classify import SIDE, choose_crop


def batch(task: Task, key: Key) -> Batch:
    epoch, ids = key
    rows = [task.apply(partial(_load, task.draws(epoch, sample)), sample) for sample in ids]
    frames, labels = zip(*rows, strict=True)
    image = spdl.io.to_numpy(spdl.io.convert_frames(list(frames)))
    if not pictures.is_uint8(task.workload):
        image = image.astype(np.float32)
        for each in image:
            pictures.opencv().transform(each, pictures.NORMALISE, each)
    return {"id": np.array(ids), "image": image, "label": np.array(labels)}


def _load(draws: Draws, record: fields.Record) -> tuple[Any, int]:
    encoded, size = images.jpeg_or_ppm(record["image"])
    top, left, rows, columns, flip = choose_crop(*size, draws)
    filters = f"crop={columns}:{rows}:{left}:{top}:exact=1,scale={SIDE}:{SIDE}:flags=fast_bilinear"
    filters += ",hflip,format=rgb24" if flip else ",format=rgb24"
    frames = spdl.io.decode_packets(spdl.io.demux_image(encoded), filter_desc=filters)
    return frames, fields.label_of(record)


def check_ffmpeg() -> None:
    """Load FFmpeg now, or its absence would be blamed on the first sample."""
    spdl.io.load_image(images.jpeg_or_ppm(np.zeros((8, 8), np.uint8))[0])
