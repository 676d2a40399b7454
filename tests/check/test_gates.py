"""What `check` decides from constructed launches."""

import random

import pytest

from feedbench.check import gates


def decide(rng, slowdown, noise, limit=0.1, most_pairs=10):
    """Four metrics with noise of their own, and a look after every pair."""
    made, limits = [], dict.fromkeys(gates.METRICS, limit)
    while len(made) < most_pairs and not (
        made and gates.is_decided(gates.gates(made, limits, final=False))
    ):
        own = {metric: rng.lognormvariate(0, noise) for metric in gates.METRICS}
        own[gates.CAPACITY] /= 1 + slowdown
        made.append((dict.fromkeys(gates.METRICS, 1.0), own))
    return gates.overall(gates.gates(made, limits, final=True))


@pytest.mark.parametrize(("noise", "limit"), [(0.04, 0.1), (0.3, 0.1), (0.04, 0.0)])
def test_false_alarms_stay_under_one_in_twenty(noise, limit):
    rng = random.Random(0)
    assert [decide(rng, 0, noise, limit) for _ in range(400)].count("regression") <= 20


@pytest.mark.parametrize(
    ("slowdown", "least", "most"), [(0.2, 196, 200), (0.03, 0, 6), (-0.3, 0, 2)]
)
def test_only_a_slowdown_past_the_limit_fails(slowdown, least, most):
    rng = random.Random(1)
    assert least <= [decide(rng, slowdown, 0.04) for _ in range(200)].count("regression") <= most
