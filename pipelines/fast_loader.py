"""The `fast` reader as a public class, which runs in the user's own training process."""

import os
import warnings
import weakref
from typing import Any

from feedbench.datasets.errors import BadFileError, DatasetError, StoreError
from feedbench.datasets.findings import source_findings
from feedbench.datasets.source import Dataset
from feedbench.model.errors import UsageError
from feedbench.model.findings import has_error
from feedbench.model.options import whole_number
from feedbench.model.progress import no_progress
from feedbench.model.scenario import validate
from feedbench.pipelines import prepare
from feedbench.pipelines.catalog import WORKLOADS, check_reader
from feedbench.pipelines.readers.fast import READER, decoded_cache
from feedbench.pipelines.readers.fast.loader import Threads
from feedbench.pipelines.task import Task, reads_ahead, workload_of
from feedbench.pipelines.workloads.base import Workload
from feedbench.system import host
from feedbench.system.scratch import Scratch


class FastLoader(Threads):
    """A threaded loader. Iterate it for one epoch of batches, each a dict of NumPy arrays to keep.

    `data` is anything that `--data` takes. Each rank gets its own samples and equally many batches.
    `workers` threads default to this rank's share of the cores. `settings` are those of the `fast`
    reader and of the workload, such as `cache="decoded"`. `classes` has the class names in order,
    if the data has any.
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
        field: str | list[str] | None = None,
        data_root: str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> None:
        common = {"data": data or "", "workload": workload, "skip_bad": skip_bad, "set": settings}
        counts = {"batch_size": batch_size, "workers": workers, "seed": seed}
        hinted = {"field": field, "data_root": data_root}
        values, own = validate(common | counts | hinted, {}, is_reader=True)
        check_reader("fast", values, own)
        whole_number(0, whole_number(1, 2**20)("world_size", world_size) - 1)("rank", rank)
        scratch = Scratch()  # For data that must be unpacked.
        weakref.finalize(self, scratch.remove)
        work = workload_of(workload, own)
        local_ranks = os.environ.get("LOCAL_WORLD_SIZE", world_size)
        arguments = (
            own
            | values
            | {
                "batch_size": batch_size or WORKLOADS[workload].batch_size,
                "workers": workers or host.default_workers(int(local_ranks)),
            }
        )
        try:
            hints = prepare.hints_of(values.get("field"), values.get("data_root"))
            dataset = prepare.open_for(work, os.fspath(data), scratch.path, hints)
            dataset = work.arranged(_checked(dataset, work, skip_bad), no_progress)
            samples = arguments.setdefault("samples", len(dataset))
            dataset = prepare.choose(
                dataset, samples, seed, own.get("order"), reads_ahead(dataset, arguments)
            )
            task = Task.of(dataset, work, rank, world_size, arguments, READER.in_flight)
            is_cached = settings.get("cache") == "decoded"
            cached = decoded_cache.ensure(dataset, work) if is_cached else None
        except (DatasetError, StoreError) as error:
            raise UsageError(str(error)) from None
        super().__init__(task, settings.get("prefetch", 1), cached)
        self.classes = dataset.source.classes


def _checked(dataset: Dataset, workload: Workload, skip_bad: bool) -> Dataset:
    """Return the samples to use, and warn of what a run would report: training has no report."""
    source = dataset.source
    findings = source_findings(source)
    if skip_bad:
        dataset, bad = prepare.check(dataset, workload, skip_bad=True)
        if has_error(bad):
            raise DatasetError(f"no sample can be read; the first is {source.locate(0)}")
        findings += bad
    elif source.damage:
        raise BadFileError(source.damage[0])
    messages = [finding.message for finding in findings if finding.severity != "info"]
    for message in messages:
        warnings.warn(message, stacklevel=3)
    return dataset
