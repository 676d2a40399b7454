"""The functions that `feedbench` exports."""

from collections.abc import Iterable
from typing import Any

from feedbench.compare import entry as rounds
from feedbench.diagnose import entry as verdict
from feedbench.measure.bench import Bench
from feedbench.measure.resolve import resolve
from feedbench.model.comparison import Comparison
from feedbench.model.result import Result


def run(target: str, **options: Any) -> Result:
    """Measure one loader, such as `"torch"` or `"loader.py:build"`.

    The options are those of `feedbench run`, with underscores: `gpus=4, step_time=0.1,
    set={"size": 224}`. A wrong one raises `UsageError`. A run that fails is returned, with
    `status == "failed"` and a finding that says why.
    """
    scenario = resolve(target, options)
    with Bench() as bench:
        return bench.measure(scenario, lambda progress: None)


def compare(*targets: str | Iterable[str], **options: Any) -> Comparison:
    """Rank loaders, given one by one or as a list. The first is the baseline.

    It takes the options of `run`, lists for `gpus` and `python`, and `rounds`. A target that fails
    is reported with the others.
    """
    flat = [
        each
        for group in targets
        for each in (group if isinstance(group, list | tuple) else [group])
    ]
    return rounds.run(rounds.plan(flat, options), lambda progress: None)


def diagnose(target: str, **options: Any) -> Result:
    """Make the launches that find leaks and wrong data. It takes the options of `run`.

    The Result's `findings` say what is wrong, and its `checks` what was and was not checked.
    """
    return verdict.diagnose(resolve(target, options), lambda progress: None)
