"""Fetch the samples that a process will ask for, in threads, before it asks."""

import threading
import time
from bisect import bisect_right
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from feedbench.datasets.fields import Record
from feedbench.datasets.source import WINDOW_BYTES, Blocks, Dataset, Read, Source
from feedbench.datasets.stores.link import Link
from feedbench.model.emulated_storage import EmulatedStorage
from feedbench.system import request_log

T = TypeVar("T")


@dataclass(slots=True)
class _Fetch:
    future: Future[Read]
    untaken: int
    is_touched: bool = False


class ReadAhead:
    """Gives each of `ids` once, to any thread. They should be asked for in about that order.

    One fetch brings a sample, or with `blocks` all the wanted samples of a block.
    """

    def __init__(
        self,
        dataset: Dataset,
        ids: NDArray[np.int64],
        blocks: Blocks | None,
        in_flight: int,
        emulated: EmulatedStorage | None = None,
    ) -> None:
        self._dataset, self._stored = dataset, len(dataset)
        self._fetch = partial(_fetch, dataset.source, emulated)
        self._is_counted = _is_counted(dataset.source, emulated)
        self._starts: list[int] = blocks.starts[:-1].tolist() if blocks else []
        self._planned = _by_block(dataset, ids, blocks) if blocks else _singly(dataset, ids)
        expected = np.zeros(ids.max(initial=0) + 1, np.uint8)
        expected[ids] = 1
        self._expected = expected.data
        # Blocks are large, so only about one shuffle window of them is fetched ahead.
        self._most_untouched = (
            WINDOW_BYTES / max(1, blocks.sizes.mean()) if blocks else 2 * in_flight
        )
        self._untouched = 0
        self._held: dict[int, _Fetch] = {}
        self._lock = threading.Lock()
        is_sequential = blocks and blocks.streams is not None
        self._pool = ThreadPoolExecutor(1 if is_sequential else in_flight, "feedbench-read")

    def expects(self, sample: int) -> bool:
        return sample < len(self._expected) and bool(self._expected[sample])

    def apply(self, function: Callable[[Record], T], sample: int) -> T:
        return self._dataset.apply(function, sample, partial(self._take, sample))

    def _take(self, sample: int, row: int) -> Record:
        with self._lock:
            future = self._claim(sample) if self.expects(sample) else None
        if future is None:
            return self._fetch(row, row + 1, 1)(row)
        if self._is_counted and not future.done():
            began = time.monotonic()
            future.exception()
            request_log.add(0, 0, 0, time.monotonic() - began, 0)
        return future.result()(row)

    def _claim(self, sample: int) -> Future[Read]:
        self._expected[sample], key = 0, sample
        if self._starts:
            repeat, place = divmod(sample, self._stored)
            key = repeat * len(self._starts) + bisect_right(self._starts, place) - 1
        while key not in self._held and self._start_next():
            pass
        fetch = self._held[key]
        if not fetch.is_touched:
            fetch.is_touched, self._untouched = True, self._untouched - 1
            while self._untouched < self._most_untouched and self._start_next():
                pass
        fetch.untaken -= 1
        if not fetch.untaken:
            del self._held[key]
        return fetch.future

    def _start_next(self) -> bool:
        for key, first, stop, count in self._planned:
            self._held[key] = _Fetch(self._pool.submit(self._fetch, first, stop, count), count)
            self._untouched += 1
            return True
        self._pool.shutdown(wait=False)
        return False


def _is_counted(source: Source, emulated: EmulatedStorage | None) -> bool:
    return source.is_remote or emulated is not None


def _fetch(
    source: Source, emulated: EmulatedStorage | None, first: int, stop: int, samples: int
) -> Read:
    read = source.fetch(first, stop, link := Link(emulated))
    if _is_counted(source, emulated):
        request_log.add(link.requests, link.bytes, link.seconds, 0, samples)
    return read


def _singly(dataset: Dataset, ids: NDArray[np.int64]) -> Iterator[tuple[int, int, int, int]]:
    """Yield each fetch: its key, its first row, the row after its last, and its samples."""
    return ((sample, row := dataset.row(sample), row + 1, 1) for sample in map(int, ids))


def _by_block(
    dataset: Dataset, ids: NDArray[np.int64], blocks: Blocks
) -> Iterator[tuple[int, int, int, int]]:
    """Yield the fetches as `_singly` does, in the order in which they are first needed."""
    by_id, count = np.argsort(ids), len(blocks.sizes)
    ids = ids[by_id]
    repeats, places = np.divmod(ids, len(dataset))
    keys = repeats * count + np.searchsorted(blocks.starts, places, side="right") - 1
    keys, firsts, counts = np.unique(keys, return_index=True, return_counts=True)
    needed = np.minimum.reduceat(by_id, firsts) if len(ids) else by_id
    if blocks.streams is not None:  # A block comes only after those before it in its stream.
        streams = keys // count * (blocks.streams.max() + 1) + blocks.streams[keys % count]
        needed = needed[np.lexsort((needed, streams))]
    for at in np.argsort(needed):
        first, last = (dataset.row(int(ids[firsts[at] + step])) for step in (0, counts[at] - 1))
        yield int(keys[at]), first, last + 1, int(counts[at])
