"""Find a dataset's bad samples, or total its sizes. Runs in the command or FastLoader."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from feedbench.datasets import fields, images
from feedbench.datasets.errors import UNREADABLE, BadFileError
from feedbench.datasets.fields import Record
from feedbench.datasets.source import Dataset
from feedbench.system.logs import tolerate

T = TypeVar("T")
U = TypeVar("U")

_CHUNK = 16


def in_threads(function: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
    """Yield results in order, working only a little ahead to bound memory and let Ctrl-C in."""
    threads = min(16, os.cpu_count() or 1)
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[U]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def each_sample(dataset: Dataset, function: Callable[[int], U]) -> Iterator[U | BadFileError]:
    def attempt(first: int) -> list[U | BadFileError]:
        outcomes: list[U | BadFileError] = []
        for sample in range(first, min(first + _CHUNK, len(dataset))):
            try:
                outcomes.append(function(sample))
            except BadFileError as error:
                outcomes.append(BadFileError(str(error)))  # Without the frames that hold its data.
        return outcomes

    for chunk in in_threads(attempt, range(0, len(dataset), _CHUNK)):
        yield from chunk


def find_bad(dataset: Dataset, decode: Callable[[Record], Any], thorough: bool) -> dict[int, str]:
    """Return each bad sample's fault. Unless `thorough`, those that look whole are not decoded."""

    def check(sample: int) -> None:
        with tolerate(*UNREADABLE):  # Decoding it, below, gives the message.
            if not thorough and dataset.source.looks_whole(dataset.row(sample)):
                return
        dataset.apply(decode, sample)

    outcomes = enumerate(each_sample(dataset, check))
    return {sample: str(outcome) for sample, outcome in outcomes if outcome}


@dataclass
class Totals:
    samples: int = 0
    decoded_bytes: int = 0
    boxes: int = 0
    audio_s: float = 0.0
    labels: set[Any] = field(default_factory=set)
    faults: list[str] = field(default_factory=list)


def totals(dataset: Dataset, on_sample: Callable[[int], None]) -> Totals:
    """Decode every sample, and return the sums and the faults."""
    whole = Totals()
    outcomes = each_sample(dataset, lambda sample: dataset.apply(measure, sample))
    for done, outcome in enumerate(outcomes):
        on_sample(done)
        if isinstance(outcome, BadFileError):
            whole.faults.append(str(outcome))
            continue
        whole.samples += 1
        whole.decoded_bytes += outcome.decoded_bytes
        whole.boxes += outcome.boxes
        whole.audio_s += outcome.audio_s
        whole.labels |= outcome.labels
    return whole


def measure(record: Record) -> Totals:
    one = Totals(boxes=len(record.get("boxes", ())))
    decoded: list[Any] = []
    if "image" in record and "mask" in record:
        decoded += images.decode_pair(record["image"], record["mask"])
    elif "image" in record:
        decoded.append(images.decode(record["image"]))
    if "audio" in record:
        from feedbench.datasets import audio

        decoded.append(audio.decode(*audio.of(record)))
        one.audio_s = len(decoded[-1]) / audio.RATE
    if "points" in record:
        decoded += fields.point_cloud(record)
    one.decoded_bytes = sum(array.nbytes for array in decoded)
    if "boxes" in record:
        one.labels = set(fields.boxes_of(record)[1].tolist())
    elif "mask" in record and "image" in record:
        one.labels = set(np.flatnonzero(np.bincount(decoded[1].ravel())).tolist()) - {255}
    elif "label" in record:
        one.labels = {record["label"]}
    return one
