"""Whether a series keeps rising, judged by its medians: for a job with start-up of any length."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import median, quantiles
from typing import Literal, NamedTuple

_WINDOWS = 6
_LEAST_POINTS = 8
# The share of the time that is left out as start-up, and how much of its early pace the rest
# must keep. A shorter stretch shows less of a slowing, so it has to keep more.
_TRIALS = ((0.2, 0.7), (0.5, 0.8))


class Trend(NamedTuple):
    shape: Literal["steady", "unsettled", "flat"]
    per_s: float
    start: float
    stop: float
    level: float


def fit(points: Sequence[tuple[float, float]], floor: float) -> Trend | None:
    """`None` with too few points. A rise under `floor`, or under 1%, counts as none."""
    verdict = None
    for skipped, pace_kept in _TRIALS:
        if not (windows := _windows(points, skipped)):
            break
        (start, first), (stop, last) = windows[0], windows[-1]
        least = max(floor, 0.01 * last)
        per_s = (last - first) / (stop - start)
        slopes = [(b - a) / (t - s) for (s, a), (t, b) in pairwise(windows)]
        if (
            last - first >= least
            and min(slopes) > 0.25 * per_s
            and slopes[-1] > 0.6 * per_s
            and sum(slopes[-2:]) >= pace_kept * sum(slopes[:2])
        ):
            return Trend("steady", per_s, start, stop, last)
        levels = [level for _, level in windows]
        low, _, high = quantiles(y for _, y in points[-max(2, len(points) // 8) :])
        rising = (
            last - levels[-3] >= (least + high - low) / 2 and last - max(levels[:-1]) >= least / 8
        )
        # Stairs that are few, or growth under heavy noise, can pause in the last window.
        rising |= min(levels[-2:]) - max(levels[2:4]) >= least <= min(levels[2:4]) - first
        verdict = verdict or Trend("unsettled" if rising else "flat", per_s, start, stop, last)
    return verdict


def _windows(points: Sequence[tuple[float, float]], skipped: float) -> list[tuple[float, float]]:
    """The median time and level of each, so that spikes do not count."""
    points = points[:-1]  # The last may show a process that is freeing its memory to exit.
    if not points:
        return []
    begin = points[0][0] + skipped * (points[-1][0] - points[0][0])
    kept = [point for point in points if point[0] >= begin]
    if len(kept) < _LEAST_POINTS:
        return []
    edges = [len(kept) * index // _WINDOWS for index in range(_WINDOWS + 1)]
    parts = [kept[start:stop] for start, stop in pairwise(edges)]
    windows = [(median(t for t, _ in part), median(y for _, y in part)) for part in parts]
    return windows if all(a[0] < b[0] for a, b in pairwise(windows)) else []
