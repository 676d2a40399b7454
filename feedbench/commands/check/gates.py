"""Decide from pairs of launches whether a change is within its limits."""

import math
import statistics
from collections.abc import Mapping, Sequence

from feedbench.analysis.memory_use import peak_until, peaks_late
from feedbench.analysis.stats import intervals
from feedbench.analysis.stats.intervals import CAPACITY
from feedbench.commands.check.outcome import Gate, Outcome
from feedbench.model.files.comparison import Estimate, Ratio
from feedbench.model.result import Result

Figures = dict[str, float]
Pair = tuple[Figures, Figures]

MEMORY = "peak_memory_bytes"
CPU = "cpu_s_per_sample"
METRICS = ("step_s", CAPACITY, CPU, MEMORY)
LEAST_PAIRS = 3
_FALSE_ALARM = 0.05 / len(METRICS)  # Bonferroni: any one gate can fail a change.
_FALSE_PASS = 0.05  # Not divided, since a change must pass every gate.
# Each look at the figures is another chance of an error, so the looks share those chances.
_KEPT_FOR_THE_LAST_LOOK = 0.2


def figures_of(first: Result, second: Result) -> Pair:
    """Return two launches' figures. If both still grew, peaks are taken after equal steps."""
    pair = _figures(first), _figures(second)
    unequal = first.metrics.samples != second.metrics.samples
    if unequal and MEMORY in pair[0]:
        steps = min(len(result.series.steps.time_s) for result in (first, second))
        if peaks_late(first, steps) and peaks_late(second, steps):
            pair[0][MEMORY], pair[1][MEMORY] = peak_until(first, steps), peak_until(second, steps)
    return pair


def _figures(result: Result) -> Figures:
    return {name: value for name in METRICS if (value := getattr(result.metrics, name))}


def gates(pairs: Sequence[Pair], limits: Mapping[str, float], final: bool) -> list[Gate]:
    """Return a Gate for each limit. A pair is the base's figures, then the working tree's.

    If time is up, this look is `final`, and may use all the chance of an error that is left.
    """
    return [_gate(metric, pairs, limit, final) for metric, limit in limits.items()]


def _gate(metric: str, pairs: Sequence[Pair], limit: float, final: bool) -> Gate:
    base, own = _values(pairs, metric)
    if not base:
        return Gate(metric, limit, "unclear")
    cost = _bounded(costs(pairs, metric), final)
    outcome: Outcome = "unclear"
    if len(base) >= LEAST_PAIRS and cost.low and cost.high:
        if cost.value > 1 + limit and cost.low > 1:
            outcome = "regression"
        elif cost.high <= 1 + limit:
            outcome = "passed"
    means = statistics.geometric_mean(base), statistics.geometric_mean(own)
    return Gate(metric, limit, outcome, *means, cost)


def costs(pairs: Sequence[Pair], metric: str) -> list[float]:
    """Return each pair's ratio, above 1 if the working tree is worse."""
    both = zip(*_values(pairs, metric), strict=True)
    return [base / own if metric == CAPACITY else own / base for base, own in both]


def _bounded(ratios: list[float], final: bool) -> Estimate:
    """Return the mean ratio with the tightest bounds of all looks so far, which hold together."""

    def look(count: int, error: float) -> Estimate:
        return intervals.paired_ratio(ratios[:count], [1] * count, 1 - 2 * error)

    shares = {count: _share(count) for count in range(LEAST_PAIRS, len(ratios))}
    is_last = final or len(ratios) < LEAST_PAIRS
    shares[len(ratios)] = 1 - sum(shares.values()) if is_last else _share(len(ratios))
    value = look(len(ratios), _FALSE_PASS).value
    if len(ratios) < 2:
        return Estimate(value)
    low = max(look(count, share * _FALSE_ALARM).low or 0 for count, share in shares.items())
    high = min(look(count, share * _FALSE_PASS).high or 0 for count, share in shares.items())
    return Estimate(value, min(low, value), max(high, value))


def _share(count: int) -> float:
    """Return the share of the errors that the look after so many pairs spends: 32%, 16%, 9%..."""
    of_all = 2 * LEAST_PAIRS * (LEAST_PAIRS + 1) / (count * (count + 1) * (count + 2))  # Sum: 1.
    return (1 - _KEPT_FOR_THE_LAST_LOOK) * of_all


def overall(found: Sequence[Gate]) -> Outcome:
    outcomes = {gate.outcome for gate in found}
    if "regression" in outcomes:
        return "regression"
    return "unclear" if "unclear" in outcomes else "passed"


def clearest(found: Sequence[Gate]) -> Gate:
    """Return the regression that stands out most from its noise."""

    def clarity(gate: Gate) -> float:
        assert gate.cost and gate.cost.low
        return math.log(gate.cost.low) / math.log(gate.cost.value)

    return max((gate for gate in found if gate.outcome == "regression"), key=clarity)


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
