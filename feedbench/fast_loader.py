"""The `fast` reader, for use in training."""

import os
import tempfile
import warnings
from pathlib import Path
from typing import Any

from feedbench.datasets import survey
from feedbench.datasets.errors import BadFileError, DatasetError
from feedbench.errors import UsageError
from feedbench.measure import host
from feedbench.options import resolve, whole_number
from feedbench.pipelines import decoded_cache, prepare
from feedbench.pipelines.catalog import WORKLOADS
from feedbench.pipelines.readers.fast import Threads
from feedbench.pipelines.sharding import Shard
from feedbench.pipelines.task import Task, workload_of


class FastLoader(Threads):
    """Iterate it for one epoch of batches, each a dict of NumPy arrays that is yours to keep.

    `data` is anything that `--data` takes. Each rank gets its own samples and equally many batches.
    `workers` threads default to this rank's share of the cores. `settings` are those of the `fast`
    reader and of the workload, such as `cache="decoded"`.
    """

    def __init__(
        self,
        data: str | os.PathLike[str],
        *,
        workload: str = "classify",
        batch_size: int | None = None,
        rank: int = 0,
        world_size: int = 1,
        workers: int | None = None,
        seed: int = 0,
        skip_bad: bool = False,
        **settings: Any,
    ) -> None:
        sizes = {"batch_size": batch_size, "workers": workers, "seed": seed}
        common = {"data": data, "workload": workload, "skip_bad": skip_bad, "set": settings}
        scenario = resolve("fast", sizes | common)
        whole_number("rank", rank, 0, whole_number("world_size", world_size, 1, 2**20) - 1)
        self._scratch = tempfile.TemporaryDirectory(prefix="feedbench-")  # For unpacked data.
        work = workload_of(workload, settings)
        try:
            dataset = prepare.open_for(work, os.fspath(data), Path(self._scratch.name))
            if skip_bad:
                dataset = prepare.without(
                    dataset, [bad for bad, _ in survey.faults(dataset, work.decode, True)]
                )
            elif dataset.source.damage:
                raise BadFileError(dataset.source.damage[0])
            if missing := dataset.source.missing:
                warnings.warn(f"shards are missing: {', '.join(missing[:5])}", stacklevel=2)
            samples = scenario.samples or len(dataset)
            dataset = prepare.cut(dataset, samples, seed)
            in_order = settings.get("order") == "sorted"
            dataset = prepare.shortest_first(dataset) if in_order else dataset
            batch_size = batch_size or WORKLOADS[workload].batch_size
            shard = Shard(
                samples, rank, world_size, batch_size, seed, len(dataset) if in_order else None
            )
            cached = (
                decoded_cache.ensure(dataset, work) if settings.get("cache") == "decoded" else None
            )
        except DatasetError as error:
            raise UsageError(str(error)) from None
        on_this_host = int(os.environ.get("LOCAL_WORLD_SIZE", world_size))
        workers = workers or min(8, max(1, round(host.usable_cpus() / on_this_host)))
        super().__init__(Task(dataset, work, shard, workers), settings.get("prefetch", 1), cached)
