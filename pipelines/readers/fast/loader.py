"""feedbench's own reader: threads whose decoders release the GIL write straight into the batch."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from feedbench.pipelines.readers.fast import (
    READER,
    decoded_cache,
    documents,
    mixing,
    points,
    shortcuts,
)
from feedbench.pipelines.readers.fast.buffers import BufferPool
from feedbench.pipelines.task import Key, Keys, Task
from feedbench.pipelines.workloads.base import Allocate, Batch, Draws, Sample
from feedbench.pipelines.workloads.pictures import PictureWorkload, is_uint8


class Threads:
    """`cached` is the folder of a decoded cache, and `copied` that of a copy of the images.

    FastLoader sets the rest: `pinned` allocates batches of images in place of the buffer pool, and
    `transform` takes each cropped image and a seed.
    """

    def __init__(
        self,
        task: Task,
        prefetch: int,
        decode: str,
        cached: Path | None,
        copied: Path | None,
        channels_first: bool = False,
        pinned: Allocate | None = None,
        transform: Callable[[Any, tuple[int, ...]], Any] | None = None,
    ) -> None:
        self._channels_first, self._pinned, self._transform = channels_first, pinned, transform
        self._load, self._augment = shortcuts.of(task.workload, decode)
        self.task = task
        self._prefetch = prefetch
        self._cache = cached and decoded_cache.DecodedCache(cached)
        self._copy = copied and decoded_cache.DecodedCache(copied)
        self._epoch = 0
        self._buffers = BufferPool(keep=2 * (prefetch + 2))
        is_voxels = task.workload.name == "voxels"
        self._whole_batch = points.Joiner().batch if is_voxels else Task.batch
        if documents.can_stop_early(getattr(task.workload, "tokenizer", None)):
            self._whole_batch = documents.batch
        # Sequential clips go to one thread, so that its decoder need not seek.
        self._is_by_batch = not self._cache and (
            is_voxels or task.workload.loads_by_batch or task.shard.is_sequential
        )

    def set_epoch(self, epoch: int) -> None:
        """Choose the order and augmentation. Call it before each epoch, on every rank."""
        self._epoch = epoch

    def __len__(self) -> int:
        return self.task.shard.steps

    def __iter__(self) -> Iterator[Any]:
        return self.batches(self._epoch, 0)

    def batches(self, epoch: int, step: int) -> Iterator[Batch]:
        pool = ThreadPoolExecutor(threads := max(1, self.task.workers), "feedbench")
        task = self.task if self._cache or self._copy else self.task.reading(epoch, step)
        keys = itertools.islice(Keys(task.shard, epoch), step, None)
        started = (self._start(pool, task, key) for key in keys)
        ahead = self._prefetch + threads - 1 if self._is_by_batch else self._prefetch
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
            make = partial(self._whole_batch, task, key, self._buffers.empty)
            return pool.submit(self._finished, make).result
        # Drawing for the whole batch at once is quicker: a decode evicts the interpreter's code
        # from the CPU's cache.
        drawn = [(sample, task.draws(epoch, sample)) for sample in ids]
        if not isinstance(workload, PictureWorkload):  # The batch's shape is not yet known.
            samples = [pool.submit(self._sample, task, epoch, *each) for each in drawn]
            loaded = map(Future.result, samples)
            make = partial(workload.collate, loaded, len(ids), self._buffers.empty)
            return pool.submit(self._finished, make).result
        channels_first = self._channels_first
        batch = workload.allocate(len(ids), self._pinned or self._buffers.empty, channels_first)
        is_as_decoded = is_uint8(workload) and not channels_first and not self._transform
        outs = batch["image"] if is_as_decoded else [None] * len(ids)
        # Each thread takes the next row that is not yet taken.
        rows = iter(list(enumerate(zip(drawn, outs, strict=True))))

        def fill() -> None:
            for row, ((sample, draws), out) in rows:
                loaded = self._sample(task, epoch, sample, draws, out)
                workload.write(batch, row, loaded, channels_first)

        fills = [pool.submit(fill) for _ in range(min(len(ids), max(1, task.workers)))]

        def wait() -> Batch:
            for each in fills:
                each.result()
            return batch

        return wait

    def _finished(self, make: Callable[[], Batch]) -> Batch:
        batch = make()
        if self._channels_first and "video" in batch:
            frames = batch["video"].transpose(0, 4, 1, 2, 3)
            batch["video"] = self._buffers.empty(frames.shape, frames.dtype)
            batch["video"][...] = frames
        return batch

    def _sample(self, task: Task, epoch: int, sample: int, draws: Draws, out: Any = None) -> Sample:
        if self._cache:
            loaded = self._augment(self._cache[sample], draws)
        elif copy := self._copy:
            load = partial(self._load, draws, out)
            loaded = task.dataset.apply(load, sample, lambda _: copy.as_record(sample))
        else:
            loaded = task.apply(partial(self._load, draws, out), sample)
        loaded["id"] = sample
        if self._transform:
            loaded["image"] = self._transform(loaded["image"], (task.shard.seed, epoch, sample))
        return loaded


def build(
    rank: int,
    world_size: int,
    cache: str = "none",
    decode: str = shortcuts.default_decode(),
    prefetch: int = 1,
    **common: Any,
) -> Threads:
    task = Task.staged(rank, world_size, common | {"default_in_flight": READER.in_flight})
    plan = mixing.saved_in(common["data"])
    cached = Path(common["data"], "decoded") if cache == "decoded" else None
    copied = Path(common["data"], "copied") if plan == "copy" else None
    return Threads(mixing.apply(plan, task), prefetch, decode, cached, copied)
