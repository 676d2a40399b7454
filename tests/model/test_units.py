"""Reading sizes, and wording counts."""

import pytest

from feedbench.model import units
from feedbench.model.units import parse_size


@pytest.mark.parametrize(
    ("text", "count"), [("2GiB", 2**31), ("2Gi", 2**31), ("1.5 gb", 1.5e9), ("4096", 4096)]
)
def test_sizes(text, count):
    assert parse_size(text) == count


def test_plurals():
    nouns = "epoch", "batch", "launch", "process", "step"
    plurals = [units.counted(2, noun)[2:] for noun in nouns]
    assert plurals == ["epochs", "batches", "launches", "processes", "steps"]
