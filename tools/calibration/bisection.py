"""Whether `check --find` and `asv find` name the one slow commit of 16, under a changing load."""

import math
import random
import re
import time
from itertools import product

from tools.calibration.common import Options, Rows, judged, median_and_longest
from tools.calibration.projects import Project, other_job, project

COLUMNS = ("Search", "Loader", "Named the commit", "Named another", "Median and longest, s")
_COMMITS = 16
_SLOWDOWN = 0.15


def _check(made: Project) -> str | None:
    return made.check("--find", "--max-slowdown=5%")["first_bad_commit"]


def _asv(made: Project) -> str | None:
    done = made.asv("find", f"{made.commits[0]}..HEAD", "track_relative_cpu")
    found = re.search(r"Greatest regression found: (\w+)", done.stdout)
    return found[1] if found else None


def rows(options: Options) -> Rows:
    searches = {"`check --find`": _check, "`asv find`": _asv}
    for (name, search), loader in product(searches.items(), ("pillow", "torch")):
        if not options.wants([name, loader]):
            continue
        right, wrong, seconds = 0, 0, []
        for _ in range(trials := math.ceil(options.trials / 4)):
            first_bad = random.randrange(1, _COMMITS)
            slowdowns = [_SLOWDOWN if at >= first_bad else 0 for at in range(_COMMITS)]
            with project(loader, slowdowns, options) as made, other_job("changing"):
                started = time.monotonic()
                if named := search(made):
                    is_right = made.commits[first_bad].startswith(named)
                    right, wrong = right + is_right, wrong + (not is_right)
                seconds.append(time.monotonic() - started)
        took = median_and_longest(seconds)
        yield [name, loader, judged(f"{right} of {trials}", right == trials), str(wrong), took]
