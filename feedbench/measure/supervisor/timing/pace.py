"""Read a pace from a run of steps, without being fooled by buffers."""

import statistics
from collections.abc import Sequence
from itertools import groupby

from feedbench.measure.supervisor.timing.lockstep import Step

MIN_STEPS = 8
_NOISE_S = 0.0002
_BLOCKS = 4


def seconds(steps: Sequence[Step]) -> float:
    return sum(step.duration for step in steps)


def mean(steps: Sequence[Step]) -> float:
    return seconds(steps) / len(steps)


def whole_bursts(steps: Sequence[Step]) -> slice:
    """Return the slice from just after one long step to the end of another, or else all steps.

    Eight workers deliver eight batches at once, and a window that cut a burst would count batches
    without the wait that paid for them.
    """
    average = mean(steps)
    long = [index for index, step in enumerate(steps) if step.duration > 1.25 * average + _NOISE_S]
    bursty = 2 * sum(steps[index].wait_s for index in long) > sum(step.wait_s for step in steps)
    if bursty and long[-1] - long[0] >= len(steps) / 3:
        return slice(long[0] + 1, long[-1] + 1)
    return slice(0, len(steps))


def is_mostly_one_step(steps: Sequence[Step]) -> bool:
    """Whether one step took most of the time, so that it is unknown how often such a wait comes."""
    return max(step.duration for step in steps) > 0.6 * seconds(steps)


def has_rare_stalls(steps: Sequence[Step], least_s: float) -> bool:
    """Whether the longest step is long, and far longer than most of those that wait."""
    average = mean(steps) if steps else 0.0
    long = [step.duration for step in steps if step.duration >= average / 2]
    return bool(long) and max(long) > max(least_s, 2.5 * statistics.median_low(long))


def after_running_dry(steps: Sequence[Step]) -> slice:
    """Return the slice after a full buffer ran dry, if the waits then start and do not stop."""
    least_s = 0.05 * mean(steps) if steps else 0
    waited = [step.wait_s > least_s for step in steps]
    hidden = waited.index(True) if True in waited else 0
    calm = [len(list(run)) for waits, run in groupby(waited[hidden:]) if not waits]
    ran_dry = hidden > 2 * max(calm, default=0) and len(steps) - hidden > MIN_STEPS
    return slice(hidden + 1 if ran_dry else 0, len(steps))


def starts_empty(epoch: Sequence[Step]) -> bool:
    """Whether an epoch's first batch had to be made, so that none was waiting from before."""
    return epoch[0].wait_s >= max(0.5 * mean(epoch), _NOISE_S)


def has_slowed(earlier: Sequence[Step], later: Sequence[Step]) -> bool:
    return mean(later) > 1.25 * mean(earlier) + _NOISE_S


def relative_error(steps: Sequence[Step]) -> float:
    """Return the mean step's relative standard error, from blocks since steps are correlated."""
    size = len(steps) // _BLOCKS
    means = [mean(steps[block * size : (block + 1) * size]) for block in range(_BLOCKS)]
    return statistics.stdev(means) / _BLOCKS**0.5 / (statistics.fmean(means) or 1)
