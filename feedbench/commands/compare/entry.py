"""Launch several targets in rounds, each once a round in a random order. Runs in the command."""

import random
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, count, product
from typing import Any

from msgspec.structs import replace

from feedbench.commands.compare.ranking import Launches, assemble, has_failed
from feedbench.commands.run.entry import measure
from feedbench.measure.interpreter import inspect_python
from feedbench.measure.launcher import Launcher
from feedbench.measure.resolve import (
    FIXED_STEPS,
    gpu_counts,
    resolve,
    with_fixed_work,
    with_workload,
)
from feedbench.measure.spec import DEFAULT_ENV, LaunchEnv
from feedbench.measure.target import expand_sweeps, parse_target
from feedbench.model.credentials import redacted, remember
from feedbench.model.errors import UsageError
from feedbench.model.files.comparison import Comparison
from feedbench.model.files.stored import SaveSoFar
from feedbench.model.findings import INTERRUPTED
from feedbench.model.options import whole_number
from feedbench.model.progress import OnProgress, labelled, no_progress
from feedbench.model.scenario import Scenario
from feedbench.model.units import counted

MAX_CELLS = 200
_SECONDS_A_CELL = 38
_QUICK_CELLS = 3  # Up to so many answer in two minutes, even if that leaves time for two rounds.
_ROUNDS = (3, 7)
_LAUNCH_OVERHEAD_S = 0.7


@dataclass(frozen=True)
class Plan:
    """What to launch for each cell, which is a target's label and a GPU count."""

    cells: dict[tuple[str, int], tuple[Scenario, LaunchEnv]]
    rounds: int | None


class StoppedEarly(KeyboardInterrupt):
    """An interrupt that carries the comparison of the launches so far."""

    def __init__(self, comparison: Comparison) -> None:
        self.comparison = comparison


def compare(*targets: str | Iterable[str], **options: Any) -> Comparison:
    """Rank loaders, given one by one or as a list. The first is the baseline.

    It takes the options of `run`, lists for `gpus` and `python`, and `rounds`. A target that fails
    is reported with the others.
    """
    groups = (each if isinstance(each, list | tuple) else [each] for each in targets)
    return launch_rounds(plan(list(chain(*groups)), options), no_progress)


def plan(targets: Sequence[Any], options: Mapping[str, Any]) -> Plan:
    """Validate the options and return the Plan. Only a launch imports a user's function."""
    common = {name: value for name, value in options.items() if value is not None}
    rounds = common.pop("rounds", None)
    counts = gpu_counts(common.pop("gpus", 1))
    texts: list[Any] = []
    for text in targets:
        texts += expand_sweeps(text) if isinstance(text, str) else [text]
    pythons = common.pop("python", None) or [None]
    pythons = pythons if isinstance(pythons, list | tuple) else [pythons]
    if not 0 < len(texts) * len(counts) * len(pythons) <= MAX_CELLS:
        raise UsageError(f"compare takes from 1 to {MAX_CELLS} targets times GPU counts")
    envs = [
        (name, DEFAULT_ENV if name is None else LaunchEnv(inspect_python(name))) for name in pythons
    ]
    remember([*texts, common])
    if any(_takes_workload_from_data(text) for text in texts):
        common = with_workload(common)  # For a user's loader too, so that its step is the same.
    seen: Counter[str] = Counter()
    cells = {}
    for text, (python, env) in product(texts, envs):
        # Before the label is made: resolving a target is what makes its secrets known.
        scenarios = [resolve(text, common | {"gpus": gpus}, env.python) for gpus in counts]
        label = redacted(f"{text} in {python}" if python else str(text))
        seen[label] += 1
        label += f" #{seen[label]}" if seen[label] > 1 else ""
        for scenario in map(with_fixed_work, scenarios):
            cells[label, scenario.gpus] = scenario, env
    return Plan(cells, rounds if rounds is None else whole_number(1, 1000)("--rounds", rounds))


def _takes_workload_from_data(text: Any) -> bool:
    target = parse_target(text) if isinstance(text, str) else None
    return bool(target and target.reader and not target.settings.keys() & {"workload", "data"})


def launch_rounds(
    plan: Plan, on_progress: OnProgress, save: SaveSoFar = lambda _: None
) -> Comparison:
    launches: Launches = {cell: [] for cell in plan.cells}

    def so_far() -> Comparison:
        comparison = assemble(launches)
        return replace(comparison, findings=[INTERRUPTED, *comparison.findings])

    order = random.Random()
    started = time.monotonic()
    with Launcher(least_epoch_steps=FIXED_STEPS[0]) as launcher:
        for number in count(1):
            round_s = 0.0
            working = [cell for cell, done in launches.items() if not has_failed(done)]
            for cell in order.sample(working, len(working)):
                name = f"round {number}, {cell[0]} on {counted(cell[1], 'GPU')}"
                scenario, env = plan.cells[cell]
                try:
                    result = measure(launcher, scenario, labelled(on_progress, name), env)
                    launches[cell].append(result)
                    save(so_far)
                except KeyboardInterrupt:
                    raise StoppedEarly(so_far()) from None
                round_s += _LAUNCH_OVERHEAD_S + max(result.series.memory.time_s, default=0)
            if not working or _is_enough(plan, number, time.monotonic() - started + round_s):
                break
    return assemble(launches)


def _is_enough(plan: Plan, rounds: int, seconds_with_one_more: float) -> bool:
    """Whether to stop. It ignores the figures: stopping once they differ would favour chance."""
    if plan.rounds:
        return rounds >= plan.rounds
    least = 2 if len(plan.cells) <= _QUICK_CELLS else _ROUNDS[0]
    out_of_time = seconds_with_one_more > _SECONDS_A_CELL * max(_QUICK_CELLS, len(plan.cells))
    return rounds >= _ROUNDS[1] or (rounds >= least and out_of_time)
