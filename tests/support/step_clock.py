"""A supervisor whose limit on a diagnostic launch counts steps, so that every host does the same.

It stands in for `feedbench.measure.supervisor.main`. The loop reads its clock once a step.
"""

import time
from itertools import count
from types import SimpleNamespace

from feedbench.measure.supervisor import diagnostics
from feedbench.measure.supervisor import main as supervisor

STEP_S = 0.005


def main():
    steps = count(0, STEP_S).__next__
    diagnostics.time = SimpleNamespace(monotonic=steps, perf_counter=lambda: 0, sleep=time.sleep)
    supervisor.main()
