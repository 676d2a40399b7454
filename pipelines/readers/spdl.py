"""SPDL: a pipeline of threads that each make a whole batch."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from spdl.pipeline import PipelineBuilder

from feedbench.pipelines.task import Key, Keys, Task
from feedbench.pipelines.workloads.base import Batch
from feedbench.pipelines.workloads.pictures import opencv

opencv()


def build(
    rank: int,
    world_size: int,
    epoch: int,
    prefetch: int = 2,
    transform: str = "shared",
    **common: Any,
) -> Iterator[Batch]:
    task = Task.staged(rank, world_size, common).reading(epoch)
    threads = max(1, task.workers)
    make: Callable[[Key], Batch] = task.batch
    if transform == "native":
        from feedbench.pipelines.readers import spdl_native  # Only spdl.io needs FFmpeg.

        spdl_native.check_ffmpeg()
        make = partial(spdl_native.batch, task)
    pipeline = (
        PipelineBuilder()
        .add_source(Keys(task.shard, epoch))
        .pipe(make, concurrency=threads, output_order="input")
        .add_sink(prefetch)
        .build(num_threads=threads, max_failures=0)  # By default it drops a failed batch silently.
    )
    with pipeline.auto_stop():
        yield from pipeline
