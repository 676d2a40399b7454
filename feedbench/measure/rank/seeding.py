"""Start two launches alike, so that they draw the same samples.

Photographs differ in cost by several times, so over a few seconds the luck of a shuffle would
outweigh a small slowdown. Each global generator is seeded as it is imported, so a loader's own
seeding wins.
"""

import os
import sys

from feedbench.frameworks.registry import FRAMEWORKS
from feedbench.system.imports import when_imported
from feedbench.system.logs import tolerate


def seed_on_import(seed: int) -> None:
    rank_pid = os.getpid()

    def seed_module(name: str) -> None:
        if os.getpid() != rank_pid:  # Or every worker would draw the same numbers.
            return
        with tolerate(AttributeError):  # It may be a user's module of that name.
            (FRAMEWORKS.get(name) or sys.modules[name]).seed(seed)

    # Paddle shuffles with NumPy's generator, and augments with Python's.
    when_imported(["random", "numpy.random", *FRAMEWORKS], seed_module)
