"""Time a fixed piece of work again and again on some cores, while a loader runs on them.

What slows a shared host, such as a neighbour on the same physical core, slows both alike. The
work mixes what loaders do: native decoding, Python, and copying. Stored histories are in units of
it, so a change to it needs a new benchmark name.
"""

import os
import random
import statistics
import threading
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle

_TEXT = bytes(random.Random(0).choices(b"abcdefgh ", k=2**13))
_SOURCE, _COPY = bytes(range(256)) * 2**11, bytearray(2**19)
_REST_S = 0.005
_OUTLIER = 3  # Times the median. A longer one met a page fault or a pause of the whole machine.


def _kernel() -> None:
    zlib.compress(_TEXT)
    total = 0
    for number in range(3000):
        total += number * number
    memoryview(_COPY)[:] = _SOURCE


@contextmanager
def timed_on(cores: Sequence[int]) -> Iterator[list[float]]:
    """Yield a list that gains the CPU seconds of one run every few milliseconds."""
    seconds: list[float] = []
    done = threading.Event()

    def keep_timing() -> None:
        for core in cycle(cores):
            os.sched_setaffinity(0, [core])  # Of this thread alone.
            _kernel()  # Warms the caches, or the loader's own use of them would count.
            began = time.thread_time()
            _kernel()
            seconds.append(time.thread_time() - began)
            if done.wait(_REST_S):
                return

    (thread := threading.Thread(target=keep_timing)).start()
    try:
        yield seconds
    finally:
        done.set()
        thread.join()


def typical(seconds: Sequence[float]) -> float:
    """Return the mean with outliers clipped, since a loader's CPU time is a mean too."""
    most = _OUTLIER * statistics.median(seconds)
    return statistics.fmean(min(each, most) for each in seconds)
