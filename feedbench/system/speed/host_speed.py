"""Time a fixed piece of work, to learn how fast the host is just now.

A shared host can be 70% slower for minutes. The work is zlib's, so no Python upgrade changes it.
"""

import os
import random
import statistics
import time
import zlib

from feedbench.system.logs import tolerate

_TEXT = bytes(random.Random(0).choices(b"abcdefgh ", k=2**15))
_MOST_CORES = 4


class HostSpeed:
    def __init__(self) -> None:
        self._seconds: list[float] = []

    def probe(self, times: int = 1) -> None:
        """Time the work on several cores, since other jobs load each core differently."""
        if not hasattr(os, "sched_getaffinity"):
            return
        cores = sorted(os.sched_getaffinity(0))
        with tolerate(OSError):
            for core in random.sample(cores, min(len(cores), _MOST_CORES)) * times:
                os.sched_setaffinity(0, [core])
                began = time.thread_time()
                zlib.compress(_TEXT)
                self._seconds.append(time.thread_time() - began)
        os.sched_setaffinity(0, cores)

    @property
    def seconds(self) -> float | None:
        return statistics.fmean(self._seconds) if self._seconds else None
