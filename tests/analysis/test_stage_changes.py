"""Which stages are blamed for a slowdown, from constructed profiles."""

import pytest

from feedbench.analysis.stage_changes import slower_stages
from feedbench.model.result import Stage

BEFORE = {"Download": (0.1, 3), "Decode": (4, 0), "Crop": (2, 0), "collate": (1, 0)}


def profile(times, host=1.0, line=1):
    return [
        Stage(name, f"loader.py:{line}", "worker", host * cpu / 1000, wait / 1000, 0)
        for name, (cpu, wait) in times.items()
    ]


@pytest.mark.parametrize("host", [1, 1.4])
@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({}, []),
        ({"Crop": (3, 0)}, ["Crop"]),
        ({"Download": (0.1, 4)}, ["Download"]),
        ({"Blur": (1, 0)}, ["Blur"]),
        ({"Crop": (3, 0), "Blur": (2, 0)}, ["Blur", "Crop"]),
        ({"collate": (1.1, 0)}, []),
    ],
)
def test_only_a_stage_that_grew_against_the_rest_is_named(change, named, host):
    after = profile(BEFORE | change, host, line=9)
    assert [each.name for each in slower_stages(profile(BEFORE), after, 0.1)] == named


def test_a_change_has_both_times_and_the_new_place():
    [found] = slower_stages(profile(BEFORE), profile(BEFORE | {"Crop": (3, 1)}, line=9), 0.2)
    assert (found.where, found.before_s, found.after_s) == ("loader.py:9", 0.002, 0.004)


def test_nothing_is_named_if_the_base_could_not_be_profiled():
    assert slower_stages([], profile(BEFORE), 0.1) == []
