"""Paddle: one reader behind a buffer, children that fill one queue, or a DataLoader."""

import multiprocessing
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import paddle
from paddle.io import DataLoader, Dataset
from paddle.reader import buffered, multiprocess_reader

from feedbench.pipelines.task import Keys, Lane, Task
from feedbench.pipelines.workloads.base import Batch, Sample
from feedbench.pipelines.workloads.pictures import opencv

opencv()

# A tuple, since Paddle compares each item with a string, which fails for an array.
Item = tuple[Sample | Batch | Exception]


class Batches(Dataset):
    def __init__(self, task: Task, epoch: int) -> None:
        self.lane = Lane(task)
        self.keys = list(Keys(task.shard, epoch))

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, step: int) -> Batch:
        return self.lane.task_for(self.keys[step]).batch(self.keys[step])


def build(
    rank: int,
    world_size: int,
    epoch: int,
    mode: str = "multiprocess",
    queue: int | None = None,
    **common: Any,
) -> Iterator[Any]:
    task = Task.staged(rank, world_size, common)
    queue = queue or 2 * task.shard.batch_size
    # Paddle takes no start method, and Python's default depends on its version.
    multiprocessing.set_start_method("fork", force=True)
    if mode == "dataloader":
        yield from DataLoader(
            Batches(task.in_lanes(), epoch),
            places=paddle.CPUPlace(),
            collate_fn=lambda batches: batches[0],
            num_workers=task.workers,
            prefetch_factor=max(1, queue // task.shard.batch_size),
        )
        return
    by_batch = task.workload.loads_by_batch  # Or the children's samples would mix in the queue.
    queue = max(1, queue // task.shard.batch_size) if by_batch else queue
    if mode == "single" or not task.workers:
        items = buffered(partial(_read, task, epoch, 0), queue)()
    else:
        children = [partial(_read, task.in_lanes(), epoch, child) for child in range(task.workers)]
        # Pipes would carry JSON, and the default queue holds 1,000 samples.
        items = multiprocess_reader(children, use_pipe=False, queue_size=queue)()
    if by_batch:
        yield from map(_unwrap, items)
        return
    for size in task.shard.batch_sizes():
        yield task.workload.collate(map(_unwrap, islice(items, size)), size, np.empty)
    next(items, None)  # Takes the children's end marks, so that they can exit.


def _read(task: Task, epoch: int, child: int) -> Iterator[Item]:
    try:
        shard, task = task.shard, task.reading(epoch, child)
        if task.workload.loads_by_batch:
            keys = islice(Keys(shard, epoch), child, None, shard.lanes)
            yield from ((task.batch(key),) for key in keys)
            return
        has_own_run = task.in_flight or shard.blocks
        ids = shard.lane(epoch, child) if has_own_run else shard.ids(epoch)[child :: shard.lanes]
        for sample in map(int, ids):
            yield (task.sample(epoch, sample),)
    except Exception as error:  # If raised here, it would be lost or hang the consumer.
        yield (error,)


def _unwrap(item: Item) -> Sample:
    if isinstance(item[0], Exception):
        raise item[0]
    return item[0]
