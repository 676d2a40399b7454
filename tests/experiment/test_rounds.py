"""The order of an experiment's launches, and when it stops."""

from types import SimpleNamespace

import pytest

from feedbench.experiment import rounds
from feedbench.experiment.rounds import Experiment, StoppingRule


def orders_of(sides, rule, **options):
    orders = []
    Experiment(sides, lambda order: orders.append("".join(order)), **options).run(rule)
    return orders


def test_each_order_is_followed_by_its_reverse():
    orders = orders_of("abcd", StoppingRule(most_rounds=40))
    assert orders[1::2] == [each[::-1] for each in orders[::2]]
    assert {"".join(sorted(each)) for each in orders} == {"abcd"} and len(set(orders)) > 4


def test_it_can_start_in_the_order_given():
    assert orders_of("abcd", StoppingRule(most_rounds=1), starts_in_order=True) == ["abcd"]


def test_a_rule_that_is_decided_launches_nothing():
    assert orders_of("ab", StoppingRule(lambda: True)) == []


def test_a_side_that_drops_out_is_not_launched_again_and_the_last_ends_it():
    sizes = []

    def launch(order):
        sizes.append(len(order))
        experiment.sides.remove(order[0])

    experiment = Experiment("abc", launch)
    experiment.run(StoppingRule())
    assert sizes == [3, 2, 1]


@pytest.mark.parametrize(
    ("took", "least", "expected"),
    [([10] * 20, 1, 10), ([60] * 20, 1, 1), ([60] * 20, 3, 3), ([45] + [10] * 20, 1, 6)],
    ids=["steady", "slow", "slow, with a least", "a slow first round"],
)
def test_it_starts_no_round_that_would_not_fit(monkeypatch, took, least, expected):
    spent = []
    monkeypatch.setattr(rounds, "time", SimpleNamespace(monotonic=lambda: sum(spent)))
    experiment = Experiment("ab", lambda _: spent.append(took[len(spent)]))
    experiment.run(StoppingRule(least_rounds=least, seconds=100))
    assert (experiment.rounds, experiment.is_out_of_time) == (expected, True)
