"""Steadier figures from launches that are kept alive to take turns: a pair of them, or one."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

import psutil

from feedbench.analysis.speed import epoch_steps, is_input_bound
from feedbench.check.gates import CPU, Figures, Pair, figures_of
from feedbench.compare.ranking import CAPACITY
from feedbench.measure.launch import OnStandby, Standby
from feedbench.measure.supervisor.timing.turns import Turn, TurnTiming
from feedbench.model.result import Result
from feedbench.system.cgroup import Cgroup

Launch = Callable[[OnStandby | None], Result]

_TURN_S = 0.03
_TURN_STEPS = 2
_DRAIN_S = 2.5  # For each side. A pair's error falls with the root of this.
_STEADY_S = 1.2
_LEAST_TURNS = 8
_LONGEST_TURN_S = 1.0
_SAME_LOAD = 1.1
_MOSTLY_BUSY = 0.7
_LOOK_TURN_S = 0.08
_LOOK_S = 2.0


def measure_pair(first: Launch, second: Launch) -> tuple[list[Result], Pair]:
    """The Results, of which a failed one is the last, and the figures of each."""
    later: list[Result] = []
    refined: list[Figures] = [{}, {}]

    def beside(waiting: Standby) -> None:
        def take_turns(other: Standby) -> None:
            refined[:] = _figures_from_turns([waiting, other])

        if _can_take_turns(waiting.result) and _has_room_beside(waiting.result):
            later.append(second(take_turns))

    earlier = first(beside)
    if earlier.status == "failed":
        return [earlier], ({}, {})
    results = [earlier, later[0] if later else second(None)]
    plain = figures_of(*results)
    return results, (plain[0] | refined[0], plain[1] | refined[1])


def longer_look(standby: Standby) -> Figures:
    """Capacity and CPU time over more steps than fixed work has, once the peak has been taken."""
    if not _can_take_turns(standby.result):
        return {}
    for total in _alternate([standby], "drain", _LOOK_TURN_S, _LOOK_S):
        figures = {CPU: total.cpu_s / total.samples}
        # A loader that mostly waits is steady anyway, and would gain from every stop.
        if _load(standby.result) > _MOSTLY_BUSY and _hid_no_waiting(total, standby.result):
            figures[CAPACITY] = total.samples / total.seconds
        return figures
    return {}


def _load(result: Result) -> float:
    """How many cores its drain kept busy."""
    return (result.metrics.cpu_s_per_sample or 0) * (result.metrics.capacity_samples_per_s or 0)


def _hid_no_waiting(total: TurnTiming, result: Result) -> bool:
    """A sleep or a read goes on while its process is stopped, and the cores then look busier."""
    return total.cpu_s / total.seconds < _SAME_LOAD * _load(result)


def _can_take_turns(result: Result) -> bool:
    scenario, metrics = result.scenario, result.metrics
    return (
        scenario.device == "emulated"
        and not (scenario.epochs or scenario.cold)
        and bool(metrics.cpu_s_per_sample and metrics.break_even_step_s)
    )


def _has_room_beside(result: Result) -> bool:
    free = psutil.virtual_memory().available
    return 3 * (result.metrics.peak_memory_bytes or 0) < min(
        free, Cgroup().memory_available() or free
    )


def _figures_from_turns(sides: Sequence[Standby]) -> list[Figures]:
    figures: list[Figures] = [{}, {}]
    if not all(_can_take_turns(side.result) for side in sides):
        return figures
    drained = _alternate(sides, "drain", _TURN_S, _DRAIN_S)
    hid_nothing = bool(drained) and all(
        map(_hid_no_waiting, drained, (side.result for side in sides))
    )
    for own, total in zip(figures, drained, strict=False):
        own[CPU] = total.cpu_s / total.samples
        if hid_nothing:
            own[CAPACITY] = total.samples / total.seconds
    if hid_nothing and all(is_input_bound(side.result) for side in sides):
        for own, total in zip(
            figures, _alternate(sides, "steady", _TURN_S, _STEADY_S), strict=False
        ):
            own["step_s"] = total.seconds / total.steps
    return figures


def _alternate(
    sides: Sequence[Standby], phase: str, turn_s: float, total_s: float
) -> list[TurnTiming]:
    """The total of each side's turns, or nothing if they could not be taken alike."""
    results = [side.result for side in sides]
    paces = [result.metrics.break_even_step_s or 0 for result in results]
    steps = max(_TURN_STEPS, round(turn_s / max(paces)))
    lengths = {
        epoch_steps(result) if result.series.windows["capacity"].whole_epochs else None
        for result in results
    }
    if steps * max(paces) > _LONGEST_TURN_S or len(lengths) > 1:
        return []
    epoch = lengths.pop()
    total = max(_LEAST_TURNS * steps, round(total_s / max(paces)))
    total = math.ceil(total / epoch) * epoch if epoch else total
    if not all(
        side.take(Turn(phase, steps, pace)) for side, pace in zip(sides, paces, strict=True)
    ):
        return []
    rounds: list[list[TurnTiming]] = []
    for done in range(0, total, steps):
        turns = [side.take(Turn(phase, min(steps, total - done))) for side in sides]
        rounds.append([turn for turn in turns if turn and turn.samples])
        if len(rounds[-1]) < len(sides):
            return []
    if not epoch:
        rounds = _inside_one_epoch(rounds)
    return [_total(turns) for turns in zip(*rounds, strict=True)]


def _inside_one_epoch(rounds: list[list[TurnTiming]]) -> list[list[TurnTiming]]:
    """Cold and warm steps are never mixed, here as in a launch."""
    epochs = Counter(turn.epoch for turns in rounds for turn in turns if turn.epoch is not None)
    most = max(epochs, key=epochs.__getitem__, default=-1)
    kept = [turns for turns in rounds if all(turn.epoch == most for turn in turns)]
    return kept if len(kept) >= _LEAST_TURNS // 2 else []


def _total(turns: Sequence[TurnTiming]) -> TurnTiming:
    steps, samples, seconds, cpu_s, _ = zip(*turns, strict=True)
    return TurnTiming(sum(steps), sum(samples), sum(seconds), sum(cpu_s), None)
