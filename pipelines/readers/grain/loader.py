"""Grain: threads that each make a whole batch."""

from typing import Any

import grain

from feedbench.pipelines.readers.grain import native
from feedbench.pipelines.task import Keys, Task
from feedbench.pipelines.workloads.pictures import opencv

opencv()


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
        batches = native.batches(task, epoch)
    ahead = max(prefetch, task.workers) if task.workers else 0
    return batches.to_iter_dataset(grain.ReadOptions(task.workers, prefetch_buffer_size=ahead))
