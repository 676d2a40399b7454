"""Grain: threads that each make a whole batch, or with transform=native each sample."""

from functools import partial
from typing import Any

import grain
import numpy as np

from feedbench.datasets import fields
from feedbench.datasets.codecs import images
from feedbench.pipelines.task import Keys, Task
from feedbench.pipelines.workloads import pictures
from feedbench.pipelines.workloads.classify import SIDE, Classify, choose_crop

pictures.opencv()


def build(
    rank: int,
    world_size: int,
    epoch: int,
    prefetch: int = 2,
    transform: str = "shared",
    **common: Any,
) -> Any:
    task = Task.staged(rank, world_size, common).reading(epoch)
    batches = grain.MapDataset.source(list(Keys(task.shard, epoch))).map(task.batch)
    if transform == "native":
        batches = _native_batches(task, epoch)
    ahead = max(prefetch, task.workers) if task.workers else 0
    return batches.to_iter_dataset(grain.ReadOptions(task.workers, prefetch_buffer_size=ahead))


def _native_batches(task: Task, epoch: int) -> Any:
    """Follow Grain's guide: a random map of each sample, with OpenCV, and then `batch`."""

    def load(sample: Any, rng: np.random.Generator) -> dict[str, Any]:
        decode = partial(_load, rng.random(Classify.draws).tolist())
        loaded = task.apply(decode, int(sample)) | {"id": sample}
        if not pictures.is_uint8(task.workload):
            image = loaded["image"].astype(np.float32)
            loaded["image"] = pictures.opencv().transform(image, pictures.NORMALISE, image)
        return loaded

    shard = task.shard
    seed = int(np.random.default_rng([shard.seed, epoch, shard.rank]).integers(2**31))
    samples = grain.MapDataset.source(shard.ids(epoch)).random_map(load, seed=seed)
    # Only the last two batches may be short.
    *usual, last = shard.batch_sizes()
    parts = [samples[: sum(usual)], samples[-last:]] if usual else [samples[-last:]]
    return grain.MapDataset.concatenate([part.batch(shard.batch_size) for part in parts])


def _load(draws: list[float], record: fields.Record) -> dict[str, Any]:
    cv2, stored, pixels = pictures.opencv(), record["image"], None
    if images.plain_jpeg_size(stored):
        flags = cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
        pixels = cv2.imdecode(np.frombuffer(stored, np.uint8), flags)
    pixels = images.decode(stored)[..., ::-1] if pixels is None else pixels
    crop = choose_crop(pixels.shape[0], pixels.shape[1], draws)
    image = pictures.opencv_resize(crop.of(pixels), SIDE, SIDE, crop.flip)
    return {"image": cv2.cvtColor(image, cv2.COLOR_BGR2RGB), "label": fields.label_of(record)}
