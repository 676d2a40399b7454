"""The pacing of a repeated task, on a simulated clock."""

import sys

import pytest

from feedbench.measure.supervisor.sampling.cpu_budget import CpuBudget


class Clock:
    def __init__(self):
        self.now, self.cpu_s = 1000.0, 0.0

    def monotonic(self):
        return self.now

    def thread_time(self):
        return self.cpu_s

    def spend(self, budget, cpu_s):
        """Run the task once, and return how long it is until it is due again."""
        since = self.cpu_s
        self.cpu_s += cpu_s
        assert budget.charge(since) == pytest.approx(cpu_s)
        return budget.due_at - self.now


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(sys.modules[CpuBudget.__module__], "time", made := Clock())
    return made


def test_a_task_that_runs_whenever_it_is_due_takes_its_share_and_its_credit(clock):
    budget = CpuBudget(share=0.01, credit_s=10)
    for _ in range(10_000):
        clock.now += 0.1
        if budget.is_due():
            clock.spend(budget, 0.02)
    assert clock.cpu_s == pytest.approx(0.01 * (1000 + 10), abs=0.03)


def test_idle_time_earns_no_more_than_the_credit(clock):
    budget = CpuBudget(share=0.01, credit_s=10)
    assert clock.spend(budget, 0.06) == 0
    assert clock.spend(budget, 0.06) == pytest.approx(2)
    clock.now += 3600
    assert clock.spend(budget, 0.15) == pytest.approx(5)


def test_a_loan_makes_it_due_early(clock):
    budget = CpuBudget(share=0.01, credit_s=0)
    assert budget.is_due()
    clock.spend(budget, 0.3)
    assert [budget.is_due(loan_s) for loan_s in (0, 29, 31)] == [False, False, True]


def test_the_wait_is_bounded_and_a_debt_past_the_bound_is_dropped(clock):
    budget = CpuBudget(share=0.01, credit_s=0, least_s=0.5, most_s=4)
    assert clock.spend(budget, 1) == 4
    clock.now += 4
    assert clock.spend(budget, 0.001) == 0.5
