"""Decide from pairs of launches whether a change is within its limits."""

import statistics
from bisect import bisect_right
from collections.abc import Mapping, Sequence

from feedbench.analysis import intervals
from feedbench.analysis.intervals import CAPACITY
from feedbench.analysis.memory_use import peaks_late
from feedbench.check.outcome import Gate, Outcome
from feedbench.model.comparison import Ratio
from feedbench.model.result import Result

Figures = dict[str, float]
Pair = tuple[Figures, Figures]

MEMORY = "peak_memory_bytes"
CPU = "cpu_s_per_sample"
METRICS = ("step_s", CAPACITY, CPU, MEMORY)
LEAST_PAIRS = 3
_JOINT_LEVEL = 1 - 0.05 / len(METRICS)  # Bonferroni: all the intervals hold together at 95%.
_EARLY_LEVEL = 0.999  # Each look at the figures is another chance of a false alarm.


def figures_of(first: Result, second: Result) -> Pair:
    """Return two launches' figures. If both still grew, peaks are taken after equal steps."""
    pair = _figures(first), _figures(second)
    unequal = first.metrics.samples != second.metrics.samples
    if unequal and MEMORY in pair[0] and all(map(peaks_late, (first, second))):
        steps = min(len(result.series.steps.time_s) for result in (first, second))
        pair[0][MEMORY], pair[1][MEMORY] = _peak_until(first, steps), _peak_until(second, steps)
    return pair


def _figures(result: Result) -> Figures:
    return {name: value for name in METRICS if (value := getattr(result.metrics, name))}


def _peak_until(result: Result, steps: int) -> int:
    """Return the peak up to that step, so that a growing loader is not charged for more steps."""
    memory, until = result.series.memory, result.series.steps.time_s[steps - 1]
    return max(memory.total_bytes[: bisect_right(memory.time_s, until) + 1])


def gates(pairs: Sequence[Pair], limits: Mapping[str, float], final: bool) -> list[Gate]:
    """Return a Gate for each metric. A pair is the base's figures, then the working tree's."""
    return [_gate(metric, pairs, limits[metric], final) for metric in METRICS]


def _gate(metric: str, pairs: Sequence[Pair], limit: float, final: bool) -> Gate:
    base, own = _values(pairs, metric)
    if not base:
        return Gate(metric, limit, "unclear")
    sides = (base, own) if metric == CAPACITY else (own, base)
    cost = intervals.paired_ratio(*sides, _JOINT_LEVEL)
    proof = cost if final else intervals.paired_ratio(*sides, _EARLY_LEVEL)
    outcome: Outcome = "unclear"
    if len(base) >= LEAST_PAIRS and proof.low and cost.high:
        if cost.value > 1 + limit and proof.low > 1:
            outcome = "regression"
        elif cost.high <= 1 + limit:
            outcome = "passed"
    means = statistics.geometric_mean(base), statistics.geometric_mean(own)
    return Gate(metric, limit, outcome, *means, cost)


def overall(found: Sequence[Gate]) -> Outcome:
    outcomes = {gate.outcome for gate in found}
    if "regression" in outcomes:
        return "regression"
    return "unclear" if "unclear" in outcomes else "passed"


def is_decided(found: Sequence[Gate]) -> bool:
    """Whether more launches are needless. They would not help a metric that is not measured."""
    return overall([gate for gate in found if gate.cost]) != "unclear"


def ratios(pairs: Sequence[Pair], baseline: str, target: str, gpus: int) -> list[Ratio]:
    """Return each metric's ratio with its own 95% interval, as `compare` gives them."""
    found = []
    for metric in METRICS:
        base, own = _values(pairs, metric)
        ratio = intervals.paired_ratio(own, base) if base else None
        found.append(intervals.with_verdict(baseline, target, gpus, metric, ratio))
    return found


def _values(pairs: Sequence[Pair], metric: str) -> tuple[list[float], list[float]]:
    both = [(base, own) for base, own in pairs if metric in base and metric in own]
    return [base[metric] for base, _ in both], [own[metric] for _, own in both]
