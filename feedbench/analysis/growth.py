"""Judge whether a series, such as memory over time, keeps rising.

The series is cut into windows, and must rise from each to the next at a fair share of its overall
rate. A leak does. One jump, a sawtooth or a buffer that fills does not.
"""

from collections.abc import Sequence
from itertools import pairwise
from statistics import median, quantiles
from typing import Literal, NamedTuple, TypeVar

LEAST_POINTS = 8
_LEAST_SHARE = {4: 0.35, 6: 0.25}  # Of the overall rate, between any two windows.
# The share of the time that is left out as start-up, and how much of its early rate the rest
# must keep. A shorter stretch shows less of a slowing, so it has to keep more.
_START_UPS = ((0.2, 0.7), (0.5, 0.8))

Point = tuple[float, float]
Item = TypeVar("Item")


class Trend(NamedTuple):
    """A line fitted from `start` to `stop`, where the series rises by `rate` a unit.

    "slowing" rises all along, but ever less. "unsettled" is still rising, but not evenly.
    """

    shape: Literal["steady", "slowing", "unsettled", "flat"]
    rate: float
    start: float
    stop: float

    @property
    def amount(self) -> float:
        return self.rate * (self.stop - self.start)


NO_RISE = Trend("flat", 0.0, 0.0, 0.0)


def judge(points: Sequence[Point], count: int, least_amount: float, kept: float) -> Trend | None:
    """Return the trend over `count` windows, or `None` if there are too few points."""
    if len(points) < LEAST_POINTS or points[0][0] == points[-1][0]:
        return None
    marks = _levels(points, count, _rate(_levels(points, count, 0.0)))
    rate, rates = _rate(marks), [_rate(pair) for pair in pairwise(marks)]
    line, half = (rate, points[0][0], points[-1][0]), len(rates) // 2
    is_enough = rate > 0 and marks[-1][1] - marks[0][1] >= least_amount
    if not (is_enough and min(rates) > _LEAST_SHARE[count] * rate):
        return Trend("unsettled" if _still_rises(points, least_amount) else "flat", *line)
    keeps_its_rate = rates[-1] > 0.6 * rate and sum(rates[-half:]) >= kept * sum(rates[:half])
    return Trend("steady" if keeps_its_rate else "slowing", *line)


def _still_rises(points: Sequence[Point], least_amount: float) -> bool:
    """Whether it ends on a new high. Medians show a late jump sooner than low quantiles do."""
    levels = [median(value for _, value in part) for part in windows(points, 6)]
    low, _, high = quantiles(value for _, value in points[-max(2, len(points) // 8) :])
    gained = levels[-1] - levels[-3] >= (least_amount + high - low) / 2
    if gained and levels[-1] - max(levels[:-1]) >= least_amount / 8:
        return True
    # Stairs that are few, or growth under heavy noise, can pause in the last window.
    middle = levels[2:4]
    return min(min(levels[-2:]) - max(middle), min(middle) - levels[0]) >= least_amount


def even_rise(points: Sequence[Point]) -> Trend:
    """Return the rise of a series with no start-up, slowing or not, or else `NO_RISE`.

    Four windows are enough, since its callers have other epochs to confirm it with.
    """
    trend = judge(points, 4, 0.0, 0.0)
    return trend if trend and trend.shape in ("steady", "slowing") else NO_RISE


def after_start_up(points: Sequence[Point], least_amount: float) -> Trend | None:
    """Judge a series whose start-up has any length. A rise under 1% counts as none."""
    points = points[:-1]  # The last may show a process that is freeing its memory to exit.
    trends = []
    for skipped, kept in _START_UPS if points else ():
        begin = points[0][0] + skipped * (points[-1][0] - points[0][0])
        later = [point for point in points if point[0] >= begin]
        if trend := judge(later, 6, max(least_amount, 0.01 * level(later or points)), kept):
            trends.append(trend)
    steady = [each for each in trends if each.shape == "steady"]
    return next(iter(steady or trends), None)


def level(points: Sequence[Point]) -> float:
    """Return the mean of each quarter's level."""
    marks = _levels(points, 4, 0.0) if len(points) >= 4 else points
    return sum(value for _, value in marks) / len(marks)


def windows(series: Sequence[Item], count: int) -> list[Sequence[Item]]:
    edges = (len(series) * index // count for index in range(count + 1))
    return [series[start:stop] for start, stop in pairwise(edges)]


def _rate(marks: Sequence[Point]) -> float:
    return (marks[-1][1] - marks[0][1]) / (marks[-1][0] - marks[0][0] or 1)


def _levels(points: Sequence[Point], count: int, rate: float) -> list[Point]:
    """Return each window's middle, and its level there once the rate is taken out.

    The level is a low quantile: batches in flight only add to memory, and a dip is brief.
    """
    marks = []
    for part in windows(points, count):
        middle = (part[0][0] + part[-1][0]) / 2
        values = sorted(value - rate * (at - middle) for at, value in part)
        marks.append((middle, values[len(values) // 6]))
    return marks
