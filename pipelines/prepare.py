"""Open and check a workload's dataset, and choose samples. Runs in the command or FastLoader."""

import os
from pathlib import Path

import numpy as np

from feedbench.datasets import survey
from feedbench.datasets.detect import open_source
from feedbench.datasets.errors import BadFileError, DatasetError
from feedbench.datasets.findings import bad_files
from feedbench.datasets.formats.file_table import FileTable
from feedbench.datasets.source import Dataset, Source
from feedbench.model.findings import Finding
from feedbench.pipelines.workloads.base import Workload
from feedbench.system.logs import tolerate

_SAMPLES_TRIED = 64  # An image may have no boxes, but some image among so many has.
_KEYS_SHOWN = 40
_MAX_FILES_CHECKED = 200_000
_MAX_BYTES_CHECKED = 2**31


def open_for(workload: Workload, data: str, scratch: Path) -> Dataset:
    dataset = Dataset(open_source(data, scratch, workload.needs))
    source, name = dataset.source, workload.name
    readable = None
    for row in range(min(_SAMPLES_TRIED, len(source))):
        with tolerate(BadFileError):  # `check` reports it.
            if dataset.apply(set, row) >= set(workload.needs):
                with tolerate(BadFileError):
                    dataset.apply(workload.decode, row)  # A workload may learn its shapes from it.
                return dataset
            readable = row if readable is None else readable
    if readable is None:
        return dataset
    keys = source.keys(readable)
    listed = ", ".join(keys[:_KEYS_SHOWN]) + (", ..." if len(keys) > _KEYS_SHOWN else "")
    absent = f" {source.missing[0]} is missing too." if source.missing else ""
    raise DatasetError(
        f"{name} needs {' and '.join(workload.needs)} in each sample, but "
        f"{source.locate(readable)} ({source.format}) has: {listed}. Try another workload.{absent}"
    )


def check(dataset: Dataset, workload: Workload, skip_bad: bool) -> tuple[Dataset, list[Finding]]:
    """Look for bad samples, and return the dataset to use and a finding that lists them, if any.

    With `skip_bad`, every sample is decoded, and the bad ones are left out unless all are bad.
    Otherwise a small dataset gets a quick check and a large one none, and the finding is an error.
    """
    is_checked = skip_bad or _is_quick_to_check(dataset.source)
    faults = survey.find_bad(dataset, workload.decode, thorough=skip_bad) if is_checked else {}
    skipped = skip_bad and len(faults) < len(dataset)
    if skipped and faults:
        dataset = dataset.select(np.delete(np.arange(len(dataset)), list(faults)))
    bad = [*dataset.source.damage, *faults.values()]
    return dataset, [bad_files(bad, skipped)] if bad else []


def _is_quick_to_check(source: Source) -> bool:
    if len(source) > _MAX_FILES_CHECKED:
        return False
    sizes = map(os.path.getsize, source.files_read())
    return isinstance(source, FileTable) or sum(sizes) <= _MAX_BYTES_CHECKED


def choose(dataset: Dataset, samples: int, seed: int, shortest_first: bool) -> Dataset:
    """Return at most `samples` samples, chosen at random since files are in class order."""
    if samples < len(dataset):
        chosen = np.random.default_rng(seed).choice(len(dataset), samples, replace=False)
        dataset = dataset.select(np.sort(chosen))
    return _by_length(dataset) if shortest_first else dataset


def _by_length(dataset: Dataset) -> Dataset:
    from feedbench.datasets import audio

    def seconds(sample: int) -> float:
        return dataset.apply(lambda record: audio.seconds(*audio.of(record)), sample)

    outcomes = survey.each_sample(dataset, seconds)
    lengths = (0 if isinstance(each, BadFileError) else each for each in outcomes)
    return dataset.select(np.argsort(np.fromiter(lengths, float), kind="stable"))
