"""Take the host's changes of speed out of a series of timings.

How far a series follows the host is learnt from the series: a loader that sleeps does not at all.
"""

import math
import statistics
from collections.abc import Sequence
from itertools import combinations, pairwise

import numpy as np

from feedbench.history.dashboard.records import CellReading

_LEAST_HOST_DIFFERENCE = math.log(1.1)
_LEAST_PAIRS = 10
_LAUNCHES_COMPARED = 7
_STEEPEST = 4.0


def at_usual_speed(readings: Sequence[CellReading]) -> list[CellReading]:
    logs = [
        [(math.log(value), math.log(host)) for value, host in each.by_launch] for each in readings
    ]
    # Compare launches of one result or two neighbours, whose code is almost always the same.
    newest = [launches[-_LAUNCHES_COMPARED:] for launches in logs]
    slopes = [
        (one[0] - other[0]) / (one[1] - other[1])
        for earlier, later in pairwise(newest)
        for one, other in combinations(earlier + later, 2)
        if abs(one[1] - other[1]) > _LEAST_HOST_DIFFERENCE
    ]
    if len(slopes) < _LEAST_PAIRS:
        return list(readings)
    slope = min(max(statistics.median(slopes), 0.0), _STEEPEST)
    usual = statistics.median(host for launches in logs for _, host in launches)
    return [
        _summary([value - slope * (host - usual) for value, host in launches]) if launches else each
        for each, launches in zip(readings, logs, strict=True)
    ]


def _summary(logs: list[float]) -> CellReading:
    """Leave out the quartiles: corrected timings err both ways, so their median is tested."""
    spread = float(np.std(logs, ddof=1)) if len(logs) > 1 else None
    return CellReading(math.exp(statistics.median(logs)), len(logs), spread=spread)
