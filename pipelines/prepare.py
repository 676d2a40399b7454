"""Open a dataset for a workload, and choose and order its samples. Done once, before any rank."""

from pathlib import Path

import numpy as np

from feedbench.datasets import survey
from feedbench.datasets.detect import open_source
from feedbench.datasets.errors import BadFileError, DatasetError
from feedbench.datasets.source import Dataset
from feedbench.pipelines.workloads.base import Workload
from feedbench.system.logs import tolerate

_SAMPLES_TRIED = 64  # An image may have no boxes, but some image among so many has.
_KEYS_SHOWN = 40


def open_for(workload: Workload, data: str, scratch: Path) -> Dataset:
    dataset = Dataset(open_source(data, scratch, workload.needs))
    source, name = dataset.source, workload.name
    readable = None
    for row in range(min(_SAMPLES_TRIED, len(source))):
        try:
            if dataset.apply(set, row) >= set(workload.needs):
                with tolerate(BadFileError):
                    dataset.apply(workload.decode, row)  # A workload may learn its shapes from it.
                return dataset
            readable = row if readable is None else readable
        except BadFileError:
            continue  # The check that follows names it.
    if readable is None:
        return dataset
    keys = source.keys(readable)
    listed = ", ".join(keys[:_KEYS_SHOWN]) + (", ..." if len(keys) > _KEYS_SHOWN else "")
    absent = f" {source.missing[0]} is missing too." if source.missing else ""
    raise DatasetError(
        f"{name} needs {' and '.join(workload.needs)} in each sample, but "
        f"{source.locate(readable)} ({source.format}) has: {listed}. Try another workload.{absent}"
    )


def without(dataset: Dataset, bad: list[int]) -> Dataset:
    if len(bad) == len(dataset):
        raise DatasetError(f"no sample can be read; the first is {dataset.source.locate(0)}")
    return dataset.select(np.delete(np.arange(len(dataset)), bad)) if bad else dataset


def choose(dataset: Dataset, samples: int, seed: int, shortest_first: bool) -> Dataset:
    kept = _cut(dataset, samples, seed)
    return _by_length(kept) if shortest_first else kept


def _cut(dataset: Dataset, samples: int, seed: int) -> Dataset:
    """At random, since files are in class order and the first would not stand for the rest."""
    if samples >= len(dataset):
        return dataset
    chosen = np.random.default_rng(seed).choice(len(dataset), samples, replace=False)
    return dataset.select(np.sort(chosen))


def _by_length(dataset: Dataset) -> Dataset:
    from feedbench.datasets import audio

    def seconds(sample: int) -> float:
        return dataset.apply(lambda record: audio.seconds(*audio.of(record)), sample)

    lengths = (
        0 if isinstance(each, BadFileError) else each
        for each in survey.each_sample(dataset, seconds)
    )
    return dataset.select(np.argsort(np.fromiter(lengths, float), kind="stable"))
