"""Ratios, their intervals, and the verdicts on them."""

import random

import numpy as np
import pytest
from scipy import stats

from feedbench.analysis.stats import intervals
from feedbench.model.files.comparison import Estimate


def test_the_interval_is_welchs():
    target, baseline = [12, 13, 15, 14], [10, 10.2, 9.9]
    wanted = stats.ttest_ind(
        np.log(target), np.log(baseline), equal_var=False
    ).confidence_interval()
    found = intervals.ratio(target, baseline)
    assert [found.low, found.high] == pytest.approx(np.exp(wanted))


@pytest.mark.parametrize("noise", [(0.05, 0.05), (0.02, 0.1)])
def test_the_interval_holds_the_truth_about_95_times_in_100(noise):
    rng = np.random.default_rng(0)
    found = [
        intervals.ratio(1.2 * rng.lognormal(0, noise[0], 3), rng.lognormal(0, noise[1], 3))
        for _ in range(1000)
    ]
    assert 930 <= sum(each.low <= 1.2 <= each.high for each in found) <= 985


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [
        (1.01, 1.04, "same"),
        (1.01, 1.2, "better"),
        (0.7, 0.9, "worse"),
        (0.9, 1.2, "unclear"),
        (None, None, "unclear"),
    ],
)
def test_verdicts(low, high, verdict):
    assert intervals.verdict(Estimate(1, low, high), higher_is_better=True) == verdict


def test_a_paired_interval_holds_its_level_and_outlasts_one_stall():
    rng = random.Random(2)
    found = [
        intervals.paired_ratio([rng.lognormvariate(0, 0.1) for _ in range(9)], [1] * 9)
        for _ in range(1000)
    ]
    assert 930 <= sum(each.low <= 1 <= each.high for each in found) <= 970
    assert intervals.paired_ratio([1.2, 1.21, 1.19, 1.2, 1.22, 1.18, 0.3], [1] * 7).low > 1.15
