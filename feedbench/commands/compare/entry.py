"""Launch several targets in rounds, each once a round."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, product
from typing import Any

from msgspec.structs import replace

from feedbench.commands.compare.ranking import Cell, Launches, assemble, has_failed
from feedbench.experiment.launches import measure
from feedbench.experiment.rounds import Experiment, StoppingRule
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
_QUICK_CELLS = 3  # So few cells must finish in two minutes, even if only two rounds fit.
_LEAST_ROUNDS, _MOST_ROUNDS = 3, 7


@dataclass(frozen=True)
class Lineup:
    """What to launch for each cell, which is a target's label and a GPU count."""

    cells: dict[Cell, tuple[Scenario, LaunchEnv]]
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


def plan(targets: Sequence[Any], options: Mapping[str, Any]) -> Lineup:
    """Validate the options and return the Lineup. Only a launch imports a user's function."""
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
    return Lineup(cells, rounds if rounds is None else whole_number(1, 1000)("--rounds", rounds))


def _takes_workload_from_data(text: Any) -> bool:
    target = parse_target(text) if isinstance(text, str) else None
    return bool(target and target.reader and not target.settings.keys() & {"workload", "data"})


def launch_rounds(
    plan: Lineup, on_progress: OnProgress, save: SaveSoFar = lambda _: None
) -> Comparison:
    launches: Launches = {cell: [] for cell in plan.cells}

    def so_far() -> Comparison:
        comparison = assemble(launches)
        return replace(comparison, findings=[INTERRUPTED, *comparison.findings])

    def launch_round(order: Sequence[Cell]) -> None:
        for cell in order:
            name = f"round {experiment.rounds + 1}, {cell[0]} on {counted(cell[1], 'GPU')}"
            scenario, env = plan.cells[cell]
            launches[cell].append(measure(launcher, scenario, labelled(on_progress, name), env))
            save(so_far)
            if has_failed(launches[cell]):
                experiment.sides.remove(cell)

    experiment = Experiment(plan.cells, launch_round)
    with Launcher(least_epoch_steps=FIXED_STEPS[0]) as launcher:
        try:
            experiment.run(stopping_rule(plan))
        except KeyboardInterrupt:
            raise StoppedEarly(so_far()) from None
    return assemble(launches)


def stopping_rule(plan: Lineup) -> StoppingRule:
    """The rule ignores the figures, since stopping once they differ would favour chance."""
    if plan.rounds:
        return StoppingRule(most_rounds=plan.rounds)
    return StoppingRule(
        least_rounds=2 if len(plan.cells) <= _QUICK_CELLS else _LEAST_ROUNDS,
        most_rounds=_MOST_ROUNDS,
        seconds=_SECONDS_A_CELL * max(_QUICK_CELLS, len(plan.cells)),
    )
