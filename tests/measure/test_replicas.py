"""From the replicas' weights to `Training.replicas_agree`, with no framework."""

from types import SimpleNamespace

import numpy as np
import pytest

from feedbench.measure.protocol import Assignment, CachedStep
from feedbench.measure.rank.real_step import RealStep
from feedbench.measure.supervisor import results
from feedbench.model.scenario import Scenario

WEIGHTS = [np.ones((3, 2), np.float32), np.zeros(2, np.float32)]
ONE_BIT_OFF = [WEIGHTS[0], np.nextafter(WEIGHTS[1], np.float32([0, 1]))]


def report_of(replicas):
    """Return what a rank that holds these replicas says after its cached steps."""
    training = RealStep(Assignment(Scenario(target="", module="", function=""), 0, {}, {}, ""))
    training._trainer = SimpleNamespace(weights=lambda: replicas)
    return CachedStep(0.1, 0.01, 6.9, training.checksums(), "torch", "a strategy", "a model")


@pytest.mark.parametrize(
    ("ranks", "replicas", "agree"),
    [
        ([[WEIGHTS]] * 3, 3, True),
        ([[WEIGHTS], [WEIGHTS], [ONE_BIT_OFF]], 3, False),
        ([[WEIGHTS, WEIGHTS]], 2, True),
        ([[WEIGHTS, ONE_BIT_OFF]], 2, False),
        ([[], []], None, None),
    ],
    ids=["ranks agree", "a rank differs", "mirrors agree", "a mirror differs", "no weights"],
)
def test_the_weights_at_the_end_decide_whether_replicas_agree(ranks, replicas, agree):
    after_warm_up = [report_of([WEIGHTS] * len(each)) for each in ranks]
    measured = SimpleNamespace(
        cached_steps=[after_warm_up, [report_of(each) for each in ranks]],
        lockstep=SimpleNamespace(steps=[]),
    )
    training = results._training(measured)
    assert (training.replicas, training.replicas_agree) == (replicas, agree)
