"""The findings about a real step, on a recorded Result."""

import pytest
from msgspec.structs import replace

from feedbench.analysis.training import training_findings
from feedbench.model.result import Training
from tests.support.results import changed


def trained(replicas, agree):
    step = {"framework": "torch", "strategy": "DistributedDataParallel", "model": "a model"}
    training = Training(
        **step, first_loss=6.9, last_loss=2.0, replicas=replicas, replicas_agree=agree
    )
    return replace(changed({"reader": "torch"}, cached_step_s=0.1), training=training)


def test_replicas_that_differ_are_a_warning():
    [found] = training_findings(trained(4, agree=False))
    assert (found.code, found.severity, found.evidence) == ("replicas-differ", "warning", {})
    assert found.message.startswith("The 4 replicas ended with different weights")


@pytest.mark.parametrize(("replicas", "agree"), [(4, True), (None, None)])
def test_replicas_that_agree_or_cannot_be_compared_are_no_finding(replicas, agree):
    assert training_findings(trained(replicas, agree)) == []
