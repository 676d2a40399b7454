"""A host that is slow for minutes must neither fake a step nor hide one."""

import random
import statistics

import pytest

from feedbench.history.dashboard.change_points import ChangeSearch
from feedbench.history.dashboard.host_drift import at_usual_speed
from feedbench.history.dashboard.records import METRICS, CellReading

SLOW_SPELL = (1, 1, 1, 1.1, 1, 1, 1.3, 1.6, 1.7, 1.7, 1.6, 1.7)


def series(seed, follows, step_at):
    rng = random.Random(seed)
    for commit, spell in enumerate(SLOW_SPELL):
        hosts = [spell * rng.lognormvariate(0, 0.08) for _ in range(5)]
        cost = 1.25 if commit >= step_at else 1
        launches = tuple(
            (cost * host**follows * rng.lognormvariate(0, 0.03), host) for host in hosts
        )
        yield CellReading(statistics.median(value for value, _ in launches), 5, by_launch=launches)


@pytest.mark.parametrize("follows", [0, 0.5, 1, 1.8])
@pytest.mark.parametrize(("step_at", "cuts"), [(4, [4]), (7, [7]), (99, [])])
def test_only_the_commit_is_named_however_far_the_loader_follows_the_host(follows, step_at, cuts):
    metric = METRICS["track_cpu_per_sample"]
    found = [
        ChangeSearch(at_usual_speed([*series(seed, follows, step_at)]), metric, 0.004).cuts.tolist()
        for seed in range(20)
    ]
    assert found.count(cuts) >= 18


def test_results_with_no_record_of_the_host_are_left_alone():
    readings = [CellReading(1.0, 5, 0.9, 1.1, 0.1)] * 12
    assert at_usual_speed(readings) == readings
