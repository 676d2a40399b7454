"""The findings about speed, on a recorded Result."""

import pytest
from msgspec.structs import replace

from feedbench.analysis.speed import speed_findings
from feedbench.model.result import StepSeries, Storage, Window
from tests.support.results import SLOW, changed


@pytest.mark.parametrize(
    ("changes", "codes"),
    [
        ({}, []),
        (SLOW, ["input-bound"]),
        ({"break_even_step_s": 0.125}, ["unsteady"]),
        (SLOW | {"cores_needed": 4.0}, ["input-bound", "oversubscribed"]),
        (SLOW | {"series": {"rank_fetch_s": [0.1, 0.2, 0.1, 0.1]}}, ["input-bound", "straggler"]),
        ({"series": {"rank_fetch_s": [0.01, 0.09, 0.01, 0.01]}}, []),
        (
            {"break_even_step_s": 0.2, "series": {"windows": {"capacity": Window(0, 9, True)}}},
            ["input-bound"],
        ),
        ({"epoch_gap_s": 1.5}, ["epoch-stall"]),
        ({"series": {"steps": StepSeries(epoch=[0, 0, 1])}}, ["epoch-too-short"]),
        ({"series": {"windows": {"steady": Window(0, 9, settled=False)}}}, ["unsteady"]),
    ],
)
def test_speed_findings(changes, codes):
    assert [finding.code for finding in speed_findings(changed(**changes))] == codes


@pytest.mark.parametrize(
    ("cores", "cached", "advice"),
    [
        (0.5, False, "so try more workers or faster storage."),
        (0.5, True, "so try more workers."),
        (1.8, False, "so add some, or do less work a sample."),
    ],
)
def test_advice_fits_the_run(cores, cached, advice):
    result = changed(**SLOW, cores_needed=cores)
    host = replace(result.environment, storage=Storage(page_cache_served=cached))
    assert speed_findings(replace(result, environment=host))[0].message.endswith(advice)
