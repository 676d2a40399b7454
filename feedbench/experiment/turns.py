"""Run paused launches in short turns, so that all meet the same load.

A shared host's speed changes within a second, so the ratio of two launches that alternate is far
steadier than that of one after the other.
"""

import math
import random
from collections import Counter
from collections.abc import Callable, Sequence
from operator import mul

from feedbench.measure.launch import Launch
from feedbench.measure.protocol import Turn, TurnTiming
from feedbench.model.result import Result, epoch_steps

_TURN_STEPS = 2
_LEAST_TURNS = 8
_LONGEST_TURN_S = 1.0
_SAME_LOAD = 1.1
_NEVER_IDLE = 0.85
_CATCH_UP_S = 3.0
_FADED = 0.2  # Of the turns, at each end.


def can_take_turns(result: Result) -> bool:
    scenario, metrics = result.scenario, result.metrics
    return (
        result.status == "ok"
        and scenario.device == "emulated"
        and not (scenario.epochs or scenario.cold)
        and bool(metrics.cpu_s_per_sample and metrics.break_even_step_s)
    )


def busy_cores(result: Result) -> float:
    """Return how many cores the loader kept busy when it ran with no compute."""
    return (result.metrics.cpu_s_per_sample or 0) * (result.metrics.capacity_samples_per_s or 0)


def is_unaffected_by_pauses(total: TurnTiming, result: Result) -> bool:
    """Whether CPU time sets the loader's pace, or the turns kept no more cores busy than it did.

    A sleep or a read goes on while its process is stopped, which makes the loader look faster.
    """
    host = result.hosts[0]
    if cpu := host.drain_cpu:
        of_all_cores = (cpu.used + cpu.queued) / host.usable_cpus
        if max(of_all_cores, cpu.busiest_rank, cpu.busiest_worker) >= _NEVER_IDLE:
            return True
    return total.cpu_s / total.seconds < _SAME_LOAD * busy_cores(result)


def alternate(
    sides: Sequence[Launch],
    phase: str,
    turn_s: float,
    total_s: float,
    before_turn: Callable[[], None] = lambda: None,
    are_lined_up: bool = False,
    cores: tuple[int, ...] = (),
) -> list[TurnTiming]:
    """Return the total of each side's turns, or nothing if they could not do equal work."""

    def take(side: Launch, turn: Turn) -> TurnTiming | None:
        before_turn()
        return side.take_turn(turn._replace(cores=cores))

    results = [side.result for side in sides]
    paces = [result.metrics.break_even_step_s or 0 for result in results]
    steps = max(_TURN_STEPS, round(turn_s / max(paces)))
    lengths = {
        epoch_steps(result) if result.series.windows["capacity"].whole_epochs else None
        for result in results
    }
    if (steps * max(paces) > _LONGEST_TURN_S and not cores) or len(lengths) > 1:
        return []
    epoch = lengths.pop()
    total = max(_LEAST_TURNS * steps, round(total_s / max(paces)))
    total = max(1, round(total / epoch)) * epoch if epoch else total
    if not (are_lined_up or _line_up(sides, Turn(phase, steps), paces)):
        return []
    rounds: list[list[TurnTiming]] = []
    for done in range(0, total, steps):
        # At random: in a fixed cycle, a worker's batches would all meet the same core.
        turn = Turn(phase, min(steps, total - done), offset=random.getrandbits(16))
        turns = [take(side, turn) for side in sides]
        rounds.append([turn for turn in turns if turn and turn.samples])
        if len(rounds[-1]) < len(sides):
            return []
    if epoch:
        return [_total(turns, [1] * len(rounds)) for turns in zip(*rounds, strict=True)]
    rounds = _inside_one_epoch(rounds)
    return [_total(turns, _fading(len(rounds))) for turns in zip(*rounds, strict=True)]


def _line_up(sides: Sequence[Launch], turn: Turn, paces: Sequence[float]) -> bool:
    """Empty the buffers and bring all to the same step, from which they draw the same samples."""
    reached = []
    for side, pace in zip(sides, paces, strict=True):
        if not (timing := side.take_turn(turn._replace(pace_s=pace))):
            return False
        reached.append(timing.reached)
    for side, pace, own in zip(sides, paces, reached, strict=True):
        behind = max(reached) - own
        if 0 < behind * pace < _CATCH_UP_S and not side.take_turn(Turn("drain", behind)):
            return False
    return True


def _inside_one_epoch(rounds: list[list[TurnTiming]]) -> list[list[TurnTiming]]:
    """Return the rounds of the epoch that has the most, so that cold and warm steps never mix."""
    epochs = Counter(turn.epoch for turns in rounds for turn in turns if turn.epoch is not None)
    most = max(epochs, key=epochs.__getitem__, default=-1)
    kept = [turns for turns in rounds if all(turn.epoch == most for turn in turns)]
    return kept if len(kept) >= _LEAST_TURNS // 2 else []


def _fading(count: int) -> list[int]:
    """Return weights that fade in and out, since batches are half made when the turns start."""
    return [min(at + 1, count - at, math.ceil(_FADED * count)) for at in range(count)]


def _total(turns: Sequence[TurnTiming], weights: Sequence[int]) -> TurnTiming:
    """Return the weighted sums, of which only ratios have a meaning."""
    columns = zip(*(turn[:4] for turn in turns), strict=True)
    steps, samples, seconds, cpu_s = (sum(map(mul, column, weights)) for column in columns)
    return TurnTiming(steps, samples, seconds, cpu_s, None)
