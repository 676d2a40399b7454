"""Measure one launch of the commit that asv has checked out. Runs in asv's benchmark process."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from feedbench.analysis import stages
from feedbench.experiment import relative_cpu, turns
from feedbench.experiment.launches import PROFILE, recording_of, result_of, to_profile
from feedbench.history import env_vars
from feedbench.measure import other_commit
from feedbench.measure.launch import Launch, LoaderRejected
from feedbench.measure.launcher import Launcher
from feedbench.measure.other_commit import CommitLacksLoader
from feedbench.measure.resolve import resolve, with_fixed_work
from feedbench.measure.spec import LaunchEnv
from feedbench.measure.target import MissingFile
from feedbench.model.errors import UsageError
from feedbench.model.result import Result, Stage
from feedbench.model.scenario import Scenario
from feedbench.pipelines.catalog import READERS
from feedbench.system.git import Repository
from feedbench.system.speed.host_speed import HostSpeed

_PROBES = 20
_TURN_S = 0.08
_MORE_S = 2.0
_MOSTLY_BUSY = 0.7


def measure(target: str, options: Mapping[str, Any], speed: HostSpeed) -> Result:
    """Measure a user's loader with today's feedbench, or a built-in reader with its commit's."""
    if checkout := own_feedbench(target):
        speed.probe(_PROBES)
        result = other_commit.measure(checkout, target, options)
        speed.probe(_PROBES)
        return _unless_failed(result)
    with (
        _checked_out(target, options) as (scenario, env),
        _launcher() as launcher,
        launcher.start(with_fixed_work(scenario), env=env) as launch,
    ):
        longer = _time_more_steps(launch, speed)
        result = _unless_failed(result_of(launch))
    if not longer:
        speed.probe(_PROBES)
    return replace(result, metrics=replace(result.metrics, **longer))


def measure_relative_cpu(target: str, options: Mapping[str, Any]) -> float | None:
    """Return the cost of a sample in runs of the reference kernel, if it can be measured."""
    with (
        _checked_out(target, env_vars.options_for("emulated", options)) as (scenario, env),
        _launcher() as launcher,
        relative_cpu.start(launcher, scenario, env) as launch,
    ):
        figure = relative_cpu.measure(launch)
        _unless_failed(recording_of(launch).result)
    return figure


def profile(target: str, options: Mapping[str, Any]) -> list[Stage]:
    """Return a user's loader's stages. A built-in reader would run today's code, so has none."""
    if _is_reader(target):
        return []
    with (
        _checked_out(target, env_vars.options_for("emulated", options)) as (scenario, env),
        _launcher() as launcher,
        launcher.start(to_profile(scenario), env=env, diagnostics=PROFILE) as launch,
    ):
        return [*map(_without_local_path, stages.of_launch(launch.finish()).stages)]


def own_feedbench(target: str) -> Path | None:
    """Return the checkout if it is of feedbench itself, whose readers are the code under test."""
    checkout = _checkout()
    is_own = checkout and _is_reader(target) and Repository.around(_home()).is_feedbench
    return checkout if is_own else None


def _launcher() -> Launcher:
    return Launcher(held_in=os.environ.get(env_vars.HELD_IN))


def _unless_failed(result: Result) -> Result:
    if result.status == "failed":
        raise UsageError(f"{result.findings[0].code}: {result.findings[0].message}")
    return result


def _without_local_path(stage: Stage) -> Stage:
    """Return the stage with no path of this machine, since the dashboard may be published."""
    if not (stage.where and os.path.isabs(stage.where)):
        return stage
    file, checkout = Path(stage.where), (_checkout() or _home()).resolve()
    inside = file.is_relative_to(checkout)
    return replace(stage, where=str(file.relative_to(checkout)) if inside else file.name)


def _is_reader(target: str) -> bool:
    return target.partition(":")[0] in READERS


def _home() -> Path:
    return Path(os.environ.get("ASV_CONF_DIR", ".")).resolve()


def _checkout() -> Path | None:
    """Return asv's checkout. With `--python=same` there is only the working tree."""
    folder = os.environ.get("ASV_ENV_DIR")
    return Path(folder, "project") if folder else None


@contextlib.contextmanager
def _checked_out(target: str, options: Mapping[str, Any]) -> Iterator[tuple[Scenario, LaunchEnv]]:
    """Enter the commit's folder, and yield the Scenario and environment that run its code."""
    home, checkout = _home(), _checkout()
    if not checkout:
        with contextlib.chdir(home):
            yield resolve(target, options), LaunchEnv(of_a_commit=True)
        return
    repository = Repository.around(home)
    repository.link_untracked(checkout)
    folder = checkout / repository.inside
    try:
        # Resolve it in the checkout, since today's tree may have lost a file that the commit has.
        with contextlib.chdir(folder if folder.is_dir() else home):
            scenario = resolve(target, options)
        relocated = other_commit.relocate(repository, scenario, checkout)
        with contextlib.chdir(folder):
            yield relocated
    except (MissingFile, LoaderRejected) as error:
        raise CommitLacksLoader(f"cannot run it: {error}") from None


def _time_more_steps(launch: Launch, speed: HostSpeed) -> dict[str, float]:
    """Return CPU time and capacity over more steps, taken once peak memory has been recorded."""
    result, figures = launch.result, {}
    if not turns.can_take_turns(result):
        return {}
    launch.pause()
    # The host is timed between turns, while the loader is stopped, so neither disturbs the other.
    for total in turns.alternate([launch], "drain", _TURN_S, _MORE_S, before_turn=speed.probe):
        figures["cpu_s_per_sample"] = total.cpu_s / total.samples
        # A loader that mostly waits is steady anyway, and each pause would flatter it.
        if turns.busy_cores(result) > _MOSTLY_BUSY and turns.is_unaffected_by_pauses(total, result):
            figures["capacity_samples_per_s"] = total.samples / total.seconds
    return figures
