"""Measure one launch of the commit that asv has checked out. Runs in asv's benchmark process."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from feedbench.measure import other_commit, turns
from feedbench.measure.launch import Launch, LoaderRejected
from feedbench.measure.launcher import Launcher
from feedbench.measure.other_commit import CommitLacksLoader
from feedbench.measure.resolve import resolve, with_fixed_work
from feedbench.measure.spec import DEFAULT_ENV, LaunchEnv
from feedbench.measure.target import MissingFile
from feedbench.model.result import Result
from feedbench.model.scenario import Scenario
from feedbench.pipelines.catalog import READERS
from feedbench.run.entry import result_of
from feedbench.system.git import Repository
from feedbench.system.host_speed import HostSpeed

_PROBES = 20
_TURN_S = 0.08
_MORE_S = 2.0
_MOSTLY_BUSY = 0.7


def measure(target: str, options: Mapping[str, Any], speed: HostSpeed) -> Result:
    """Measure a user's loader with today's feedbench, or a built-in reader with its commit's."""
    home = Path(os.environ.get("ASV_CONF_DIR", ".")).resolve()
    if "ASV_ENV_DIR" not in os.environ:  # With `--python=same` there is only the working tree.
        with contextlib.chdir(home):
            return _measure(resolve(target, options), DEFAULT_ENV, speed)
    checkout, repository = Path(os.environ["ASV_ENV_DIR"], "project"), Repository.around(home)
    if repository.is_feedbench and target.partition(":")[0] in READERS:
        speed.probe(_PROBES)
        result = other_commit.measure(checkout, target, options)
        speed.probe(_PROBES)
        return result
    repository.link_untracked(checkout)
    folder = checkout / repository.inside
    try:
        # Resolve it in the checkout, since today's tree may have lost a file that the commit has.
        with contextlib.chdir(folder if folder.is_dir() else home):
            scenario = resolve(target, options)
        scenario, env = other_commit.relocate(repository, scenario, checkout)
        with contextlib.chdir(folder):
            return _measure(scenario, env, speed)
    except (MissingFile, LoaderRejected) as error:
        raise CommitLacksLoader(f"cannot run it: {error}") from None


def _measure(scenario: Scenario, env: LaunchEnv, speed: HostSpeed) -> Result:
    with Launcher() as launcher, launcher.start(with_fixed_work(scenario), env=env) as launch:
        longer = _time_more_steps(launch, speed)
        result = result_of(launch)
    if not longer:
        speed.probe(_PROBES)
    return replace(result, metrics=replace(result.metrics, **longer))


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
