"""Find a dataset's bad samples, or total its sizes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from feedbench.datasets import fields
from feedbench.datasets.codecs import images, masks, tokens
from feedbench.datasets.errors import UNREADABLE, BadFileError
from feedbench.datasets.fields import Record
from feedbench.datasets.index.found import counting
from feedbench.datasets.read_ahead import ReadAhead
from feedbench.datasets.source import Dataset, record_looks_whole
from feedbench.datasets.threads import REQUESTS_AT_ONCE, in_threads
from feedbench.model.progress import OnProgress
from feedbench.system.logs import tolerate

U = TypeVar("U")

_CHUNK = 16


def in_order(dataset: Dataset) -> Dataset | ReadAhead:
    """Return what best serves one pass from the first sample to the last."""
    if not (dataset.source.is_remote or dataset.source.must_stream):
        return dataset
    return ReadAhead(dataset, np.arange(len(dataset)), dataset.blocks(), REQUESTS_AT_ONCE)


def each_record(dataset: Dataset, function: Callable[[Record], U]) -> Iterator[U | BadFileError]:
    reader = in_order(dataset)
    return _each_sample(len(dataset), lambda sample: reader.apply(function, sample))


def _each_sample(count: int, function: Callable[[int], U]) -> Iterator[U | BadFileError]:
    def attempt(first: int) -> list[U | BadFileError]:
        outcomes: list[U | BadFileError] = []
        for sample in range(first, min(first + _CHUNK, count)):
            try:
                outcomes.append(function(sample))
            except BadFileError as error:
                outcomes.append(BadFileError(str(error)))  # A traceback would keep the data alive.
        return outcomes

    for chunk in in_threads(attempt, range(0, count, _CHUNK)):
        yield from chunk


def find_bad(dataset: Dataset, decode: Callable[[Record], Any], thorough: bool) -> dict[int, str]:
    """Return each bad sample's fault. Unless `thorough`, those that look whole are not decoded."""

    def check_record(record: Record) -> None:
        if thorough or not record_looks_whole(record):
            decode(record)

    def check_file(sample: int) -> None:
        with tolerate(*UNREADABLE):  # Decoding it, below, gives the message.
            if dataset.source.looks_whole(dataset.row(sample)):
                return
        dataset.apply(decode, sample)

    if thorough or dataset.source.must_stream:
        outcomes = each_record(dataset, check_record)
    else:
        outcomes = _each_sample(len(dataset), check_file)
    return {sample: str(outcome) for sample, outcome in enumerate(outcomes) if outcome}


@dataclass
class Census:
    samples: int = 0
    decoded_bytes: int = 0
    boxes: int = 0
    audio_s: float = 0.0
    tokens: int = 0
    labels: set[Any] = field(default_factory=set)
    faults: list[str] = field(default_factory=list)


def totals(dataset: Dataset, tokenizer: str | None, on_progress: OnProgress) -> Census:
    """Decode every sample, and return the sums and the faults."""
    whole = Census()
    outcomes = each_record(dataset, lambda record: measure(record, tokenizer))
    for outcome in counting(outcomes, on_progress, "inspect"):
        if isinstance(outcome, BadFileError):
            whole.faults.append(str(outcome))
            continue
        whole.samples += 1
        whole.decoded_bytes += outcome.decoded_bytes
        whole.boxes += outcome.boxes
        whole.audio_s += outcome.audio_s
        whole.tokens += outcome.tokens
        whole.labels |= outcome.labels
    return whole


def measure(record: Record, tokenizer: str | None = None) -> Census:
    one = Census(boxes=len(record.get("boxes", ())))
    decoded: list[Any] = []
    if "image" in record and "mask" in record:
        decoded += masks.decode_pair(record)
    elif "image" in record:
        decoded.append(images.decode(record["image"]))
    if "audio" in record:
        from feedbench.datasets.codecs import audio

        decoded.append(audio.decode(*audio.of(record)))
        one.audio_s = len(decoded[-1]) / audio.RATE
    if "video" in record:
        from feedbench.datasets.codecs import video

        decoded.append(video.decode(record["video"]))
    if "points" in record:
        decoded += fields.point_cloud(record)
    if "document" in record and (tokenizer or not isinstance(record["document"], str)):
        decoded += tokens.encode([record["document"]], tokenizer)
        one.tokens = len(decoded[-1])
    one.decoded_bytes = sum(array.nbytes for array in decoded)
    if "boxes" in record:
        one.labels = set(fields.boxes_of(record)[1].tolist())
    elif "mask" in record and "image" in record:
        one.labels = masks.distinct(decoded[1]) - {masks.ignored(decoded[1].dtype)}
    elif "label" in record:
        one.labels = {record["label"]}
    return one
