"""Record the state of the random generators before each batch. Runs in a rank and its workers.

Two workers or epochs that go through the same states draw the same numbers. Batches cannot show
that, since the same crop of another image is another image.
"""

import marshal
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from feedbench.measure.rank import generators
from feedbench.model.deliveries import Draws
from feedbench.system.logs import tolerate

FETCHERS = ("torch.utils.data._utils.fetch", "paddle.io.dataloader.fetcher")
_BATCHES = 8
_SEARCHES = 2  # A generator may be made while the first batch is.

_traced: set[str] = set()
_worker: int | None = None


def path(scratch: str, rank: int) -> str:
    return os.path.join(scratch, f"draws{rank}")


class _Trace:
    """The first batches of one pass over the data, in one process."""

    def __init__(self, log: str, is_stream: bool) -> None:
        self._log = log
        self._key = os.urandom(8), _worker, is_stream
        self._generators = generators.Generators()
        self._batches = 0

    def around(self, make_batch: Callable[[], Any], *sources: Any) -> Any:
        if self._batches >= _BATCHES:
            return make_batch()
        if self._batches < _SEARCHES:
            self._generators.search(*sources)
        before = self._generators.states()
        batch = make_batch()
        after = self._generators.states()
        drawn = {name: state for name, state in before.items() if after.get(name) != state}
        with tolerate(OSError), open(self._log, "ab", buffering=0) as log:
            log.write(marshal.dumps((self._key, drawn)))
        self._batches += 1
        if self._batches == _BATCHES:
            del self._generators
        return batch


def trace_fetches(log: str) -> None:
    """Trace the imported frameworks' fetchers. Each lasts one pass in one process."""

    def tracing(fetch: Callable[..., Any], is_stream: bool) -> Callable[..., Any]:
        def trace_and_fetch(fetcher: Any, *args: Any, **kwargs: Any) -> Any:
            if "_feedbench_trace" not in vars(fetcher):
                fetcher._feedbench_trace = _Trace(log, is_stream)
            sources = (
                vars(fetcher).get(name) for name in ("dataset", "collate_fn", "dataset_iter")
            )
            return fetcher._feedbench_trace.around(
                lambda: fetch(fetcher, *args, **kwargs), *sources
            )

        return trace_and_fetch

    for name in {*FETCHERS} & sys.modules.keys() - _traced:
        _traced.add(name)
        with tolerate(AttributeError):  # These are private names.
            by_index, stream = (
                getattr(sys.modules[name], f"_{kind}DatasetFetcher") for kind in ("Map", "Iterable")
            )
            by_index.fetch, stream.fetch = (
                tracing(by_index.fetch, False),
                tracing(stream.fetch, True),
            )


def start_worker(log: str, own: Callable[[int], None] | None, worker: int) -> None:
    global _worker
    _worker = worker
    trace_fetches(log)
    if own:
        own(worker)


def traced(stream: Iterator[Any], log: str) -> Iterator[Any]:
    """Yield an epoch's batches, with the draws that the rank itself makes for them."""
    trace, end = _Trace(f"{log}-own", is_stream=True), object()
    while (batch := trace.around(lambda: next(stream, end), stream)) is not end:
        yield batch
        del batch


def read(scratch: str, rank: int) -> list[Draws]:
    """Return a rank's passes, the earliest first: its DataLoader's, or else its own."""
    passes: dict[bytes, Draws] = {}
    logs = (Path(path(scratch, rank) + suffix) for suffix in ("", "-own"))
    if log := next(filter(Path.exists, logs), None):
        with log.open("rb") as file, tolerate(EOFError, ValueError, TypeError):
            while True:
                (key, worker, is_stream), drawn = marshal.load(file)
                passes.setdefault(key, Draws(worker, is_stream, [])).batches.append(drawn)
    return list(passes.values())
