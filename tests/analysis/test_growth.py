"""The test for a steady rise, on constructed series."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedbench.analysis.growth import NO_RISE, even_rise


@given(st.integers(1, 10**6), st.integers(24, 48), st.randoms(use_true_random=False))
def test_spikes_do_not_move_the_rate(rate, count, rng):
    points = [(at, rate * at + (at % 3 > 0) * rng.randrange(50 * rate)) for at in range(count)]
    assert even_rise(points).rate == pytest.approx(rate, rel=0.2)


@pytest.mark.parametrize(
    "shape",
    [lambda at: min(at, 14), lambda at: 100 * (at > 20), lambda at: at % 7, lambda at: -at],
    ids=["a buffer fills", "one jump", "a sawtooth", "falling"],
)
def test_what_is_no_steady_rise(shape):
    assert even_rise([(at, shape(at)) for at in range(40)]) == NO_RISE
