"""How often `check` and `asv continuous` fail a loader of real JPEGs, at each true slowdown."""

import math
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import product
from typing import NamedTuple

from tools.calibration.common import Options, Rows, judged, median_and_longest
from tools.calibration.projects import LOADERS, Project, other_job, project

COLUMNS = ("Gate", "Loader", "Host", "More work", "Outcomes", "Median and longest, s")


def _check(made: Project) -> str:
    found = made.check("--max-slowdown=5%")
    costs = [f"{gate['cost']['value'] - 1:+.1%}" for gate in found["gates"] if gate["cost"]]
    stages = [stage["name"] for stage in found["slower_stages"]]
    print(found["outcome"], found["pairs"], "pairs", *costs, *stages, file=sys.stderr)
    return found["outcome"]


def _continuous(made: Project) -> str:
    done = made.asv("continuous", "--factor=1.05", "--bench=track_relative_cpu", *made.commits)
    print(*re.findall(r"\d[\d.]*±[\d.]+", done.stdout)[:2], done.returncode, file=sys.stderr)
    return {0: "passed", 1: "regression"}.get(done.returncode, "failed")


class _Gate(NamedTuple):
    name: str
    run: Callable[[Project], str]
    share: float  # Of --trials.
    least_passed: float  # Of the trials of unchanged code, as is the next.
    most_failed: float


_CHECK = _Gate("check", _check, 1, 0.85, 0.05)
_CONTINUOUS = _Gate("asv continuous", _continuous, 0.5, 0, 0.1)


def _cells() -> Iterator[tuple[_Gate, str, str, int]]:
    yield from product([_CHECK], LOADERS, ("idle", "busy"), (0, 10))
    yield from product([_CHECK], LOADERS, ["idle"], (6, 7, 8))
    yield from product([_CONTINUOUS], ("pillow", *LOADERS), ("idle", "changing"), (0, 10))


def rows(options: Options) -> Rows:
    for gate, loader, host, percent in _cells():
        labels = [f"`{gate.name}`", loader, host, f"{percent}%"]
        if not options.wants(labels):
            continue
        outcomes, seconds = Counter[str](), []
        for _ in range(math.ceil(gate.share * options.trials)):
            with project(loader, [0, percent / 100], options) as made, other_job(host):
                started = time.monotonic()
                outcomes[gate.run(made)] += 1
                seconds.append(time.monotonic() - started)
        text = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common())
        took = median_and_longest(seconds)
        yield [*labels, judged(text, _meets_its_aim(gate, percent, outcomes)), took]


def _meets_its_aim(gate: _Gate, percent: int, outcomes: Counter[str]) -> bool:
    passed, failed = (outcomes[each] / outcomes.total() for each in ("passed", "regression"))
    if percent:
        return failed >= 0.9 or percent < 10
    return passed >= gate.least_passed and failed <= gate.most_failed
