"""Student's t, against SciPy's."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from feedbench.analysis.stats.student import critical_value


@pytest.mark.parametrize("freedom", [1, 1.0001, 1.3, 2, 7, 29.5, 1000, 100_000])
def test_critical_values_are_scipys_from_two_launches_to_a_long_history(freedom):
    tails = [0.25, 0.025, 5e-4, 1e-6, 1e-12]
    found = [critical_value(freedom, tail) for tail in tails]
    assert found == pytest.approx(stats.t.isf(tails, freedom), rel=1e-8)


@given(st.floats(0, 5), st.floats(-12, -0.5))
def test_the_search_converges_between_those_too(log_freedom, log_tail):
    freedom, tail = 10**log_freedom, 10**log_tail
    assert stats.t.sf(critical_value(freedom, tail), freedom) / tail == pytest.approx(1, rel=1e-8)
