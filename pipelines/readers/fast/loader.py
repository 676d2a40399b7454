"""feedbench's own reader: threads whose decoders release the GIL write straight into the batch."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from feedbench.pipelines.readers.fast import READER, decoded_cache, documents, points, shortcuts
from feedbench.pipelines.readers.fast.buffers import BufferPool
from feedbench.pipelines.task import Key, Keys, Task
from feedbench.pipelines.workloads.base import Batch, Draws, Sample
from feedbench.pipelines.workloads.pictures import PictureWorkload, is_uint8


class Threads:
    def __init__(self, task: Task, prefetch: int, cache_folder: Path | None, decode: str) -> None:
        self._load, self._augment = shortcuts.of(task.workload, decode)
        self._task = task
        self._prefetch = prefetch
        self._cache = cache_folder and decoded_cache.DecodedCache(cache_folder)
        self._keys = Keys(task.shard)
        self._buffers = BufferPool(keep=2 * (prefetch + 2))
        is_voxels = task.workload.name == "voxels"
        self._whole_batch = points.Joiner().batch if is_voxels else Task.batch
        if documents.can_stop_early(getattr(task.workload, "tokenizer", None)):
            self._whole_batch = documents.batch
        # In order, one decoder runs on through a batch's clips.
        self._is_by_batch = not self._cache and (
            is_voxels or task.workload.loads_by_batch or task.shard.is_sequential
        )

    def set_epoch(self, epoch: int) -> None:
        """Choose the order and augmentation. Call it before each epoch, on every rank."""
        self._keys.set_epoch(epoch)

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[Any]:
        return self._batches(0)

    def _batches(self, step: int) -> Iterator[Batch]:
        pool = ThreadPoolExecutor(threads := max(1, self._task.workers), "feedbench")
        task = self._task if self._cache else self._task.reading(self._keys.epoch, step)
        started = (self._start(pool, task, key) for key in itertools.islice(self._keys, step, None))
        ahead = self._prefetch + (threads - 1) * self._is_by_batch
        try:
            pending = deque(itertools.islice(started, ahead))
            while pending:
                pending.extend(itertools.islice(started, 1))  # So no thread idles between batches.
                yield pending.popleft()()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _start(self, pool: ThreadPoolExecutor, task: Task, key: Key) -> Callable[[], Batch]:
        """Set the threads to work on a batch, and return the call that waits for it."""
        epoch, ids = key
        workload = task.workload
        if self._is_by_batch:
            return pool.submit(self._whole_batch, task, key, self._buffers.empty).result
        # All at once: between two decodes, the interpreter's own code has left the CPU's cache.
        drawn = [(sample, task.draws(epoch, sample)) for sample in ids]
        if not isinstance(workload, PictureWorkload):  # Its shape is known only at the end.
            samples = [pool.submit(self._sample, task, epoch, *each) for each in drawn]
            loaded = map(Future.result, samples)
            return pool.submit(workload.collate, loaded, len(ids), self._buffers.empty).result
        batch = workload.allocate(len(ids), self._buffers.empty)
        outs = batch["image"] if is_uint8(workload) else [None] * len(ids)
        # Each thread takes the next row that is not yet taken.
        rows = iter(list(enumerate(zip(drawn, outs, strict=True))))

        def fill() -> None:
            for row, ((sample, draws), out) in rows:
                workload.write(batch, row, self._sample(task, epoch, sample, draws, out))

        fills = [pool.submit(fill) for _ in range(min(len(ids), max(1, self._task.workers)))]

        def wait() -> Batch:
            for each in fills:
                each.result()
            return batch

        return wait

    def _sample(self, task: Task, epoch: int, sample: int, draws: Draws, out: Any = None) -> Sample:
        if self._cache:
            loaded = self._augment(self._cache[sample], draws)
        else:
            loaded = task.apply(partial(self._load, draws, out), sample)
        loaded["id"] = sample
        return loaded


def build(
    rank: int,
    world_size: int,
    cache: str = "none",
    decode: str = "exact",
    prefetch: int = 1,
    **common: Any,
) -> Threads:
    task = Task.staged(rank, world_size, common | {"default_in_flight": READER.in_flight})
    cached = Path(common["data"], "decoded") if cache == "decoded" else None
    return Threads(task, prefetch, cached, decode)
