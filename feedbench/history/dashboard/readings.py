"""Recover a launch's noise from the statistics that asv stores."""

import functools
import math
import statistics

from feedbench.history.dashboard.records import Reading

# For 2 to 7 normal launches, the root mean square width of asv's 99% interval, in deviations.
_INTERVAL_WIDTHS = {2: 69.0, 3: 9.0, 4: 4.7, 5: 3.45, 6: 3.05, 7: 2.95}


def reading_of(
    value: float | None,
    samples: list[float] | None,
    launches: int | None,
    low: float | None,
    high: float | None,
    least: float | None,
    most: float | None,
) -> Reading:
    if value is None or math.isinf(value):
        return Reading(None)
    if not launches or launches < 2 or math.isnan(value):
        return Reading(value)
    if low is None or high is None or not math.isfinite(high - low):
        return Reading(value, launches)
    if value <= 0:
        return Reading(value, launches, low, high)
    if samples and len(samples) == launches and min(samples) > 0:
        logs = [math.log(sample) for sample in samples]
        mean = sum(logs) / launches
        spread = math.sqrt(sum((each - mean) ** 2 for each in logs) / (launches - 1))
    elif launches in _INTERVAL_WIDTHS and least is not None and most is not None:
        # asv's interval uses every launch; the quartiles of so few use only two.
        spread = (most - least) / _INTERVAL_WIDTHS[launches] / value
    else:
        spread = (high - low) / _quartile_width(launches) / value
    return Reading(value, launches, low, high, spread if 0 <= spread < 1e6 else None)


@functools.cache
def _quartile_width(launches: int) -> float:
    """In deviations, by Blom's estimate of a normal sample's order statistics."""
    rank = 0.75 * (launches - 1) + 1
    return 2 * statistics.NormalDist().inv_cdf((rank - 0.375) / (launches + 0.25))
