"""Whether a series rises steadily, judged by its lowest points: for a stretch with no start-up."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

_PARTS = 4
LEAST_POINTS = 2 * _PARTS
_EVENNESS = 0.35

Point = tuple[float, float]


class Rise(NamedTuple):
    rate: float
    amount: float


NO_RISE = Rise(0.0, 0.0)


def steady_rise(points: Sequence[Point]) -> Rise:
    """Its floor must rise from each quarter to the next: a jump or a filling buffer does not."""
    if len(points) < LEAST_POINTS:
        return NO_RISE
    floors = _floors(points, _slope(*_floors(points, 0.0)[:: _PARTS - 1]))
    rate = _slope(floors[0], floors[-1])
    if rate <= 0 or any(_slope(*pair) < _EVENNESS * rate for pair in pairwise(floors)):
        return NO_RISE
    return Rise(rate, rate * (points[-1][0] - points[0][0]))


def level(points: Sequence[Point]) -> float:
    """The mean of each quarter's floor."""
    floors = _floors(points, 0.0) if len(points) >= _PARTS else points
    return sum(value for _, value in floors) / len(floors)


def _floors(points: Sequence[Point], rate: float) -> list[Point]:
    """For each quarter, its middle and how low it goes there, given the rate."""
    floors = []
    for start, stop in pairwise(len(points) * part // _PARTS for part in range(_PARTS + 1)):
        part = points[start:stop]
        middle = (part[0][0] + part[-1][0]) / 2
        floors.append((middle, min(value - rate * (at - middle) for at, value in part)))
    return floors


def _slope(first: Point, second: Point) -> float:
    return (second[1] - first[1]) / (second[0] - first[0] or 1)
