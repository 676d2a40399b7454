"""Shuffle streamed data fully, where it is stored by class and its blocks would not mix.

Such data is often made by converting class folders. A batch from a few blocks then holds a few
classes, which harms the model, and above all its batch normalisation.
"""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Literal, cast

import numpy as np
from numpy.typing import NDArray

from feedbench.datasets.errors import UNREADABLE
from feedbench.datasets.fields import NO_LABEL
from feedbench.datasets.formats.shards import Shards
from feedbench.datasets.source import WINDOW_BYTES, Blocks, Dataset
from feedbench.datasets.threads import in_threads
from feedbench.pipelines import ordering
from feedbench.pipelines.task import Task
from feedbench.system.logs import tolerate

Plan = Literal["blocks", "memory", "singly", "copy"]

HOW = {
    "memory": "each rank holds all of it in memory",
    "singly": "each sample is a request of its own",
    "copy": "it is copied once into the cache folder, and read from there",
}
_ENOUGH = 0.8  # The share of a full shuffle's `_extra_classes` that counts as well mixed.
_WINDOWS_TRIED = 16
_WINDOWS_OF_SHARDS = 4  # Their labels cannot be read without their images.
_LEAST_COMPARED = 2000  # Samples, so that chance does not decide for a small dataset.


def plan(task: Task, is_cached: bool) -> Plan:
    """Return how to read the data. Every rank comes to the same answer."""
    shard, blocks = task.shard, task.shard.blocks
    has_labels = task.workload.name in ("classify", "video")
    if not (blocks and has_labels and shard.shuffles) or shard.is_sequential:
        return "blocks"
    if is_cached:
        return "singly"
    total = int(blocks.sizes.sum())
    window = max(1, min(WINDOW_BYTES, total // shard.world_size))
    if _mixes_well(_some_windows(task.dataset, blocks, window), shard.batch_size):
        return "blocks"
    if total <= WINDOW_BYTES:
        return "memory"
    return "singly" if task.dataset.source.serves_single_samples() else "copy"


def apply(plan: Plan, task: Task) -> Task:
    if plan == "blocks":
        return task
    blocks = task.shard.blocks if plan == "memory" else None
    return replace(task, shard=replace(task.shard, blocks=blocks, shuffles_all=True))


def save(plan: Plan, index_folder: str) -> None:
    """Leave the plan for the ranks, so that making it is not measured."""
    Path(index_folder, "mixing").write_text(plan)


def saved_in(index_folder: str) -> Plan:
    return cast(Plan, Path(index_folder, "mixing").read_text())


def _some_windows(dataset: Dataset, blocks: Blocks, window: int) -> list[NDArray[np.int64]]:
    """Return the labels in the first windows of an epoch."""
    ids, bytes_before = ordering.by_blocks(blocks, len(dataset), np.random.default_rng(0))
    firsts = np.isin(ids, blocks.starts)
    windows = np.unique(bytes_before[firsts] // window, return_inverse=True)[1]
    most = _WINDOWS_OF_SHARDS if isinstance(dataset.source, Shards) else _WINDOWS_TRIED
    is_tried = windows < most

    def labels_from(first: int) -> list[int]:
        last = blocks.starts[np.searchsorted(blocks.starts, first) + 1] - 1
        with tolerate(*UNREADABLE):  # Reported when the samples are read.
            return dataset.source.labels_in(dataset.row(first), dataset.row(last) + 1)
        return []

    threads = 8 if blocks.streams is None else 1
    labels = list(in_threads(labels_from, ids[firsts][is_tried].tolist(), threads))
    edges = [0, *(np.flatnonzero(np.diff(windows[is_tried])) + 1), len(labels)]
    return [np.concatenate(labels[first:stop]).astype(np.int64) for first, stop in pairwise(edges)]


def _mixes_well(windows: list[NDArray[np.int64]], batch_size: int) -> bool:
    """Whether batches from one window at a time hold as many classes as those from all of them."""
    pooled, rng = np.concatenate(windows), np.random.default_rng(0)
    if len(windows) < 2 or (pooled == NO_LABEL).all():
        return True
    size = max(8, batch_size)  # Small batches are most often accumulated.
    found = expected = 0
    for _ in range(-(-_LEAST_COMPARED // len(pooled))):
        shuffled = np.split(rng.permutation(pooled), np.cumsum([*map(len, windows)])[:-1])
        found += sum(_extra_classes(rng.permutation(each), size) for each in windows)
        expected += sum(_extra_classes(each, size) for each in shuffled)
    return found >= _ENOUGH * expected


def _extra_classes(labels: NDArray[np.int64], size: int) -> int:
    """Return the classes in each batch beyond its first, summed over the batches."""
    return sum(len({*labels[at : at + size].tolist()}) - 1 for at in range(0, len(labels), size))
