"""Whether a series, such as memory over time, keeps rising.

The test cuts the series into windows, and asks that it rise from each window to the next at a fair
share of its overall rate. A leak does; one jump, or a buffer that fills, does not.
"""

from collections.abc import Sequence
from itertools import pairwise
from statistics import median, quantiles
from typing import Literal, NamedTuple, TypeVar

LEAST_POINTS = 8
# The share of the time that is left out as start-up, and how much of its early rate the rest
# must keep. A shorter stretch shows less of a slowing, so it has to keep more.
_START_UPS = ((0.2, 0.7), (0.5, 0.8))

Point = tuple[float, float]
Item = TypeVar("Item")


class Trend(NamedTuple):
    """A line fitted from `start` to `stop`, where the series rises by `rate` a unit."""

    shape: Literal["steady", "unsettled", "flat"]
    rate: float
    start: float
    stop: float

    @property
    def amount(self) -> float:
        return self.rate * (self.stop - self.start)


NO_RISE = Trend("flat", 0.0, 0.0, 0.0)


def steady_rise(points: Sequence[Point]) -> Trend:
    """Return the steady rise of a series that has no start-up, or `NO_RISE`.

    A window's level is its lowest point, since batches in flight only ever add to memory.
    """
    if len(points) < LEAST_POINTS:
        return NO_RISE
    floors = _floors(points, _rate(_floors(points, 0.0)))
    if not _rises_evenly(floors, 0.35):
        return NO_RISE
    return Trend("steady", _rate(floors), points[0][0], points[-1][0])


def after_start_up(points: Sequence[Point], least_amount: float) -> Trend | None:
    """Return the trend of a series whose start-up has any length, or `None` if it is too short.

    A window's level is its median. A rise under `least_amount`, or under 1%, counts as none.
    """
    verdict = None
    for skipped, kept in _START_UPS:
        if not (medians := _medians(points, skipped)):
            break
        levels, rates = [level for _, level in medians], _rates(medians)
        first, last = levels[0], levels[-1]
        least = max(least_amount, 0.01 * last)
        line = _rate(medians), medians[0][0], medians[-1][0]
        slows = rates[-1] <= 0.6 * line[0] or sum(rates[-2:]) < kept * sum(rates[:2])
        if last - first >= least and _rises_evenly(medians, 0.25) and not slows:
            return Trend("steady", *line)
        low, _, high = quantiles(y for _, y in points[-max(2, len(points) // 8) :])
        rising = (
            last - levels[-3] >= (least + high - low) / 2 and last - max(levels[:-1]) >= least / 8
        )
        # Stairs that are few, or growth under heavy noise, can pause in the last window.
        rising |= min(levels[-2:]) - max(levels[2:4]) >= least <= min(levels[2:4]) - first
        verdict = verdict or Trend("unsettled" if rising else "flat", *line)
    return verdict


def level(points: Sequence[Point]) -> float:
    """Return the mean of each quarter's lowest value."""
    floors = _floors(points, 0.0) if len(points) >= 4 else points
    return sum(value for _, value in floors) / len(floors)


def windows(series: Sequence[Item], count: int) -> list[Sequence[Item]]:
    edges = (len(series) * index // count for index in range(count + 1))
    return [series[start:stop] for start, stop in pairwise(edges)]


def _rises_evenly(levels: Sequence[Point], least_share: float) -> bool:
    return _rate(levels) > 0 and min(_rates(levels)) > least_share * _rate(levels)


def _rate(levels: Sequence[Point]) -> float:
    return (levels[-1][1] - levels[0][1]) / (levels[-1][0] - levels[0][0] or 1)


def _rates(levels: Sequence[Point]) -> list[float]:
    return [_rate(pair) for pair in pairwise(levels)]


def _floors(points: Sequence[Point], rate: float) -> list[Point]:
    """Return each quarter's middle, and its lowest value there once the rate is taken out."""
    floors = []
    for part in windows(points, 4):
        middle = (part[0][0] + part[-1][0]) / 2
        floors.append((middle, min(value - rate * (at - middle) for at, value in part)))
    return floors


def _medians(points: Sequence[Point], skipped: float) -> list[Point]:
    """Return the median time and value of six windows, after skipping that share of the time."""
    points = points[:-1]  # The last may show a process that is freeing its memory to exit.
    begin = points[0][0] + skipped * (points[-1][0] - points[0][0]) if points else 0
    kept = [point for point in points if point[0] >= begin]
    if len(kept) < LEAST_POINTS:
        return []
    medians = [
        (median(t for t, _ in part), median(y for _, y in part)) for part in windows(kept, 6)
    ]
    return medians if all(a[0] < b[0] for a, b in pairwise(medians)) else []
