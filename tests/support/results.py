"""A recorded Result, with the figures that a test needs."""

import dataclasses

from msgspec.structs import replace

from feedbench import Result
from feedbench.model.result import StepSeries
from tests.support.paths import STORED_RUN

SLOW = {"step_s": 0.2, "stall_fraction": 0.5}


def changed(scenario=None, series=None, **metrics):
    """Four GPUs that are fed on two cores, but for the changes."""
    result = Result.load(STORED_RUN)
    fed = {"step_s": 0.1, "stall_fraction": 0.0, "epoch_gap_s": 0.0, "cores_needed": 1.2}
    steady = {"rank_fetch_s": [0.01] * 4, "steps": StepSeries(epoch=[0] * 20 + [1]), "windows": {}}
    return replace(
        result,
        scenario=dataclasses.replace(
            result.scenario, **{"gpus": 4, "step_time": 0.1} | (scenario or {})
        ),
        environment=replace(result.environment, usable_cpus=2.0),
        metrics=replace(result.metrics, **fed | {"break_even_step_s": 0.06} | metrics),
        series=replace(result.series, **steady | (series or {})),
    )
