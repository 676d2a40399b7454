"""Say which stages account for a slowdown, from a profile of each side."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

from feedbench.model.result import Stage, StageChange

_Times = dict[str, tuple[float, float]]

_LEAST_PART = 1 / 3  # Of the slowdown.
_LEAST_RISE = 0.02  # Of a sample's time. Two profiles of the same code differ by about as much.
_TOO_LITTLE = 0.1  # Stages with a smaller share of the CPU time cannot show the host's speed.


def slower_stages(
    before: Sequence[Stage], after: Sequence[Stage], slowdown: float
) -> list[StageChange]:
    """Return the stages that explain much of a slowdown such as 0.1, the largest rise first.

    A slower host slows them all, so a stage must also have grown against the rest.
    """
    old, new = _by_name(before), _by_name(after)
    least_s = max(_LEAST_PART * slowdown, _LEAST_RISE) * sum(map(sum, old.values()))
    found = []
    for name, (cpu_s, wait_s) in new.items() if old else ():
        was_cpu_s, was_wait_s = old.get(name, (0.0, 0.0))
        if cpu_s - _drift(old, new, name) * was_cpu_s + wait_s - was_wait_s >= least_s:
            places = {stage.where for stage in after if stage.name == name}
            where = places.pop() if len(places) == 1 else None
            found.append(StageChange(name, where, was_cpu_s + was_wait_s, cpu_s + wait_s))
    return sorted(found, key=lambda change: change.before_s - change.after_s)


def _drift(old: _Times, new: _Times, apart: str) -> float:
    """Return how much slower the other stages ran: their median, weighted by CPU time."""
    others = [name for name in old.keys() & new.keys() - {apart} if old[name][0] > 0]
    ratios = sorted((new[name][0] / old[name][0], old[name][0]) for name in others)
    running = [*accumulate(cpu_s for _, cpu_s in ratios)]
    if not ratios or running[-1] <= _TOO_LITTLE * sum(cpu_s for cpu_s, _ in old.values()):
        return 1.0
    return max(1.0, ratios[bisect_left(running, running[-1] / 2)][0])


def _by_name(stages: Sequence[Stage]) -> _Times:
    """Return CPU and waiting times by name alone, since an edit moves lines and processes."""
    spent: _Times = defaultdict(lambda: (0.0, 0.0))
    for stage in stages:
        cpu_s, wait_s = spent[stage.name]
        spent[stage.name] = cpu_s + stage.cpu_s_per_sample, wait_s + stage.wait_s_per_sample
    return dict(spent)
