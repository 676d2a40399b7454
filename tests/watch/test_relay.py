"""Reading step times from a job's output."""

import math
import re

import pytest

from feedbench.commands.watch.job import relay


@pytest.mark.parametrize(
    ("line", "seconds"),
    [
        ("t=0.25 loss 3", 0.25),
        ("t=250ms/step", 0.25),
        ("t=250 ms", 0.25),
        ("t=2.5e-1s", 0.25),
        ("t=4.00it/s]", 0.25),
        ("t=1.5s/it", 1.5),
        ("t=400 samples/s", math.nan),
        ("t=0:00:03", math.nan),
        ("t=1e999", math.nan),
    ],
)
def test_units_are_read_from_the_line(line, seconds):
    found = relay.step_seconds(re.search(r"t=([\d.e-]+)", line))
    assert found == pytest.approx(seconds, nan_ok=True)
