"""Launch several targets in rounds: each round has every one of them once, in a random order."""

import random
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from msgspec.structs import replace

from feedbench.analysis.ranking import Launches, assemble
from feedbench.bench import Bench
from feedbench.comparison import Comparison
from feedbench.errors import UsageError
from feedbench.measure.failure import interrupted
from feedbench.measure.launch import OnProgress
from feedbench.options import resolve, whole_number
from feedbench.scenario import Scenario
from feedbench.target import expand_sweeps
from feedbench.units import counted

MAX_CELLS = 200
_SECONDS_A_CELL = 38
_QUICK_CELLS = 3  # Up to so many answer in two minutes, even if that leaves time for two rounds.
_ROUNDS = (3, 7)
_LAUNCH_OVERHEAD_S = 0.7
_TIMED_S = 1.5
_STEPS = (8, 200)


@dataclass(frozen=True)
class Plan:
    cells: dict[tuple[str, int], Scenario]
    rounds: int | None


class StoppedEarly(KeyboardInterrupt):
    """Carries the comparison of the launches so far."""

    def __init__(self, comparison: Comparison) -> None:
        self.comparison = comparison


def plan(targets: Sequence[Any], options: Mapping[str, Any]) -> Plan:
    """All is checked here but a user's function, which only its first launch imports."""
    common = {name: value for name, value in options.items() if value is not None}
    rounds = common.pop("rounds", None)
    counts = _gpu_counts(common.pop("gpus", 1))
    texts = [
        each
        for text in targets
        for each in (expand_sweeps(text) if isinstance(text, str) else [text])
    ]
    if not 0 < len(texts) * len(counts) <= MAX_CELLS:
        raise UsageError(f"compare takes from 1 to {MAX_CELLS} targets times GPU counts")
    seen: Counter[str] = Counter()
    cells = {}
    for text in texts:
        seen[str(text)] += 1
        label = f"{text} #{seen[str(text)]}" if seen[str(text)] > 1 else text
        for gpus in counts:
            scenario = _with_fixed_work(resolve(text, common | {"gpus": gpus}))
            cells[label, scenario.gpus] = scenario
    return Plan(cells, rounds if rounds is None else whole_number("--rounds", rounds, 1, 1000))


def _gpu_counts(given: Any) -> list[Any]:
    if isinstance(given, str):
        try:
            given = [int(each) for each in given.split(",")]
        except ValueError:
            raise UsageError(f"--gpus must be counts such as 1,4,8, not {given!r}") from None
    return list(given) if isinstance(given, list | tuple | range) else [given]


def _with_fixed_work(scenario: Scenario) -> Scenario:
    """Or a loader that grows would have a peak that depends on how soon its timing settled."""
    if scenario.steps or scenario.epochs:
        return scenario
    wanted = _TIMED_S / max(scenario.step_time, 1e-3) if scenario.step_time is not None else 0
    return replace(scenario, steps=min(_STEPS[1], max(_STEPS[0], round(wanted))))


def run(plan: Plan, on_progress: OnProgress) -> Comparison:
    launches: Launches = {cell: [] for cell in plan.cells}
    order = random.Random()
    started = time.monotonic()
    with Bench(least_epoch_steps=_STEPS[0]) as bench:
        for number in count(1):
            round_s = 0.0
            working = [
                cell for cell, done in launches.items() if not done or done[-1].status == "ok"
            ]
            for cell in order.sample(working, len(working)):
                name = f"round {number}, {cell[0]} on {counted(cell[1], 'GPU')}"
                try:
                    result = bench.measure(plan.cells[cell], _labelled(on_progress, name))
                except KeyboardInterrupt:
                    so_far = assemble(launches)
                    findings = [interrupted().finding, *so_far.findings]
                    raise StoppedEarly(replace(so_far, findings=findings)) from None
                launches[cell].append(result)
                round_s += _LAUNCH_OVERHEAD_S + max(result.series.memory.time_s, default=0)
            if not working or _is_enough(plan, number, time.monotonic() - started + round_s):
                break
    return assemble(launches)


def _labelled(on_progress: OnProgress, launch: str) -> OnProgress:
    return lambda progress: on_progress(progress._replace(launch=launch))


def _is_enough(plan: Plan, rounds: int, seconds_with_one_more: float) -> bool:
    """Never by the figures: stopping once they look different would make them look so by chance."""
    if plan.rounds:
        return rounds >= plan.rounds
    least = 2 if len(plan.cells) <= _QUICK_CELLS else _ROUNDS[0]
    out_of_time = seconds_with_one_more > _SECONDS_A_CELL * max(_QUICK_CELLS, len(plan.cells))
    return rounds >= _ROUNDS[1] or (rounds >= least and out_of_time)
