"""Launch a cell, and return its figures or why it has none. Runs in asv's benchmark process.

In feedbench's own repository, later commits run this module of earlier ones as a script. So its
arguments and its output must not change.
"""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from feedbench.analysis import forecast
from feedbench.history import at_commit, env_vars, sidecars
from feedbench.measure import other_commit
from feedbench.measure.other_commit import CommitLacksLoader
from feedbench.model.errors import Unsupported, UsageError
from feedbench.system.logs import tolerate
from feedbench.system.scratch import Scratch
from feedbench.system.speed.host_speed import HostSpeed

Outcome = dict[str, Any]  # It has "metrics" and "host_s", or "skipped", or "failed".


def of_usual_launch(suite: str, target: str, options: Mapping[str, Any], profiles: bool) -> Outcome:
    options, speed = env_vars.options_for(env_vars.chosen_device(), options), HostSpeed()
    with _noting_why_not() as outcome:
        result = at_commit.measure(target, options, speed)
        outcome.update(metrics=result.to_dict()["metrics"], host_s=speed.seconds)
        key = suite, target, result.scenario.gpus
        needs = sidecars.Needs(forecast.lacks_cores(result), forecast.needs([result]))
        sidecars.append(sidecars.NEEDS, key, needs)
        if profiles:
            with tolerate(CommitLacksLoader, UsageError):  # The figures need no profile.
                if stages := at_commit.profile(target, options):
                    sidecars.append(sidecars.STAGES, key, stages[: sidecars.MOST_STAGES])
    return outcome


def of_relative_launch(target: str, options: Mapping[str, Any]) -> Outcome:
    if checkout := at_commit.own_feedbench(target):
        return _by_that_commit(checkout, target, options)
    with _noting_why_not() as outcome:
        figure = at_commit.measure_relative_cpu(target, options)
        outcome.update(metrics={"relative_cpu": figure}, host_s=None)
    return outcome


@contextmanager
def _noting_why_not() -> Iterator[Outcome]:
    outcome: Outcome = {}
    try:
        yield outcome
    except CommitLacksLoader as lack:
        outcome["skipped"] = f"this commit {lack}"
    except UsageError as error:
        is_lacking = isinstance(error, Unsupported) and __name__ == "__main__"
        outcome["skipped" if is_lacking else "failed"] = str(error)


def _by_that_commit(checkout: Path, target: str, options: Mapping[str, Any]) -> Outcome:
    if not (checkout / "feedbench/history/outcomes.py").is_file():
        return {"skipped": "this commit cannot measure relative CPU"}
    with Scratch() as scratch:
        saved = Path(scratch, "outcome.json")
        words = "feedbench.history.outcomes", str(saved), target, json.dumps(options, default=str)
        output = other_commit.run_module(checkout, words, {"ASV_ENV_DIR": ""}, scratch, options)[1]
        outcome: Outcome = json.loads(saved.read_text()) if saved.exists() else {"failed": output}
    return outcome


if __name__ == "__main__":
    _, file, named, given = sys.argv
    Path(file).write_text(json.dumps(of_relative_launch(named, json.loads(given))))
