"""How many spikes of 300 MiB are seen whole, by their length."""

import itertools
import statistics
import tempfile
from pathlib import Path

import feedbench
from tools.calibration.common import LOADERS, MIB, Options, Rows, judged, succeeded

PROCESSES = (1, 40)
COLUMNS = ("Held for, ms", *(f"Seen, of a tree of {count}" for count in PROCESSES))
_SPIKES = 12
_MUST_SEE_S = 0.1


def rows(_: Options) -> Rows:
    for seconds in (0.1, 0.05, 0.025, 0.01):
        cells = []
        for processes in PROCESSES:
            seen, made = spikes_seen(seconds, processes)
            cells.append(judged(f"{seen} of {made}", seen == made or seconds < _MUST_SEE_S))
        yield f"{seconds * 1000:.0f}", *cells


def spikes_seen(seconds: float, processes: int) -> tuple[int, int]:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "spikes")
        settings = {"seconds": seconds, "spikes": _SPIKES, "processes": processes, "log": str(log)}
        result = feedbench.run(f"{LOADERS}:spiking", set=settings, epochs=1, step_time=0.001)
        made = len(log.read_text().splitlines())
    totals = succeeded(result).series.memory.total_bytes
    level = statistics.median_low(sorted(totals)[: len(totals) * 2 // 3])
    above = itertools.groupby(totals, lambda total: total > level + 100 * MIB)
    return sum(max(run) > level + 0.97 * 300 * MIB for _, run in above), made
