"""One launch of the commit that asv has checked out."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from feedbench.check.pairs import longer_look
from feedbench.measure import other_commit
from feedbench.measure.bench import Bench, LoaderRejected
from feedbench.measure.launch import Standby
from feedbench.measure.launch_env import DEFAULT_ENV, LaunchEnv
from feedbench.measure.other_commit import CommitLacksLoader
from feedbench.measure.resolve import resolve, with_fixed_work
from feedbench.measure.supervisor.timing.turns import Turn, TurnTiming
from feedbench.measure.target import MissingFile
from feedbench.model.result import Result
from feedbench.model.scenario import Scenario
from feedbench.pipelines.catalog import READERS
from feedbench.system.git import Repository
from feedbench.system.host_speed import HostSpeed

_PROBES = 20


def measure(target: str, options: Mapping[str, Any], speed: HostSpeed) -> Result:
    """A user's loader is measured by today's feedbench, and a reference reader by its commit's."""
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
        # From the checkout, since today's tree may have lost a file that the commit has.
        with contextlib.chdir(folder if folder.is_dir() else home):
            scenario = resolve(target, options)
        scenario, env = other_commit.relocate(repository, scenario, checkout)
        with contextlib.chdir(folder):
            return _measure(scenario, env, speed)
    except (MissingFile, LoaderRejected) as error:
        raise CommitLacksLoader(f"cannot run it: {error}") from None


def _measure(scenario: Scenario, env: LaunchEnv, speed: HostSpeed) -> Result:
    longer: dict[str, Any] = {}

    def look(standby: Standby) -> None:
        def take(turn: Turn) -> TurnTiming | None:
            speed.probe()  # Between turns the loader is stopped, so neither disturbs the other.
            return standby.take(turn)

        longer.update(longer_look(standby._replace(take=take)))

    with Bench() as bench:
        result = bench.measure(with_fixed_work(scenario), lambda _: None, env, look)
    if not longer:
        speed.probe(_PROBES)
    return replace(result, metrics=replace(result.metrics, **longer))
