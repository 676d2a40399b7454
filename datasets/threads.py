"""Map a function over many items in threads. Runs in the command or FastLoader."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")

REQUESTS_AT_ONCE = 32


def in_threads(function: Callable[[T], U], items: Iterable[T], threads: int = 0) -> Iterator[U]:
    """Yield results in order, working only a little ahead to bound memory and let Ctrl-C in."""
    threads = threads or min(16, os.cpu_count() or 1)
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[U]] = deque()
        try:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) > 2 * threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
