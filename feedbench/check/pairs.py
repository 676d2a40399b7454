"""Time two paused launches in short alternating turns. Runs in the command."""

from collections.abc import Sequence

from feedbench.analysis.intervals import CAPACITY
from feedbench.analysis.speed import is_input_bound
from feedbench.check.gates import CPU, Figures, Pair
from feedbench.measure import turns
from feedbench.measure.launch import Launch
from feedbench.model.result import Result
from feedbench.system import host

_TURN_S = 0.03
_DRAIN_S = 2.5  # For each side. A pair's error falls with the root of this.
_STEADY_S = 1.2


def can_wait_for_another(result: Result) -> bool:
    """Whether this launch can take turns, and leaves enough memory for a second one beside it."""
    room = 3 * (result.metrics.peak_memory_bytes or 0) < host.memory_available()
    return room and turns.can_take_turns(result)


def figures_from_turns(sides: Sequence[Launch]) -> Pair:
    """Alternate two paused launches, and return the figures that turns measure better."""
    first: Figures = {}
    second: Figures = {}
    drained = turns.alternate(sides, "drain", _TURN_S, _DRAIN_S)
    results = [side.result for side in sides]
    unaffected = bool(drained) and all(map(turns.is_unaffected_by_pauses, drained, results))
    for own, total in zip((first, second), drained, strict=False):
        own[CPU] = total.cpu_s / total.samples
        if unaffected:
            own[CAPACITY] = total.samples / total.seconds
    if unaffected and all(map(is_input_bound, results)):
        steady = turns.alternate(sides, "steady", _TURN_S, _STEADY_S)
        for own, total in zip((first, second), steady, strict=False):
            own["step_s"] = total.seconds / total.steps
    return first, second
