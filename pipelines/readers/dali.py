"""NVIDIA DALI on the CPU: it decodes only the crop, then resizes, flips and normalises.

Its own file reader pads or wraps shards, so samples come from an external source, as they must for
each to be delivered once.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from nvidia.dali import Pipeline, fn, types

from feedbench.datasets import fields
from feedbench.datasets.codecs import images
from feedbench.pipelines.task import Keys, Lane, Task
from feedbench.pipelines.workloads import pictures
from feedbench.pipelines.workloads.classify import SIDE, choose_crop


class Batches:
    def __init__(self, task: Task, prefetch: int) -> None:
        self._task = task
        self._lane = Lane(task)
        self._keys = Keys(task.shard)
        self.set_epoch = self._keys.set_epoch
        batch_size, threads = task.shard.batch_size, max(1, task.workers)
        self._pipeline = Pipeline(batch_size, threads, None, prefetch_queue_depth=prefetch)
        with self._pipeline:
            encoded, corner, size, flip, ids, labels = fn.external_source(self._inputs, 6)
            crop = fn.decoders.image_slice(
                encoded, start=corner, shape=size, axis_names="HW", adjust_orientation=False
            )
            resized = fn.resize(crop, size=(SIDE, SIDE), antialias=False)
            if pictures.is_uint8(task.workload):
                image, self._axes = fn.flip(resized, horizontal=flip), (0, 1, 2, 3)
            else:  # DALI is quicker at writing channels first, and a view then moves nothing.
                self._axes = 0, 2, 3, 1
                image = fn.crop_mirror_normalize(
                    resized,
                    mirror=flip,
                    mean=(255 * pictures.MEAN).tolist(),
                    std=(255 * pictures.STD).tolist(),
                    dtype=types.FLOAT,
                    output_layout="CHW",
                )
            self._pipeline.set_outputs(ids, image, labels)
        self._pipeline.build()
        self._remaining: Iterator[Any] = iter(())

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self._remaining = iter(self._keys)
        while True:
            try:
                outputs = self._pipeline.run()
            except StopIteration:
                self._pipeline.reset()
                return
            ids, image, labels = (np.asarray(output.as_tensor()) for output in outputs)
            yield {"id": ids, "image": image.transpose(self._axes), "label": labels}

    def _inputs(self) -> tuple[list[Any], ...]:
        epoch, ids = next(self._remaining)
        rows, task = [], self._lane.task_for((epoch, ids))
        for sample in ids:
            encoded, size, label = task.apply(_encoded, sample)
            crop = choose_crop(*size, self._task.draws(epoch, sample))
            place = np.array(crop, np.int32)
            rows.append((encoded, place[:2], place[2:4], place[4, ...], np.array(sample), label))
        return tuple(map(list, zip(*rows, strict=True)))


def _encoded(record: fields.Record) -> tuple[Any, tuple[int, int], Any]:
    encoded, size = images.jpeg_or_ppm(record["image"])
    return np.frombuffer(encoded, np.uint8), size, np.array(fields.label_of(record))


def build(rank: int, world_size: int, prefetch: int = 2, **common: Any) -> Batches:
    return Batches(Task.staged(rank, world_size, common), prefetch)
