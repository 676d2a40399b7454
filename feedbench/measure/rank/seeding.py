"""Start two launches alike, so that they draw the same samples. Runs in a rank.

Photographs differ in cost by several times, so over a few seconds the luck of a shuffle would
outweigh a small slowdown. Each global generator is seeded as it is imported, so a loader's own
seeding wins.
"""

import gc
import sys
from collections.abc import Callable
from typing import Any

from feedbench.measure.protocol import Assignment
from feedbench.system.logs import tolerate

# Paddle shuffles with NumPy's generator, and augments with Python's.
_unseeded: dict[str, Callable[[Any, int], object]] = {
    "random": lambda module, seed: module.seed(seed),
    "numpy.random": lambda module, seed: module.seed(seed),
    "torch": lambda module, seed: module.default_generator.manual_seed(seed),
    "tensorflow": lambda module, seed: module.random.set_seed(seed),
}


def seed_imported(assignment: Assignment) -> None:
    """Seed each generator that has been imported since the last call."""
    if assignment.seed is not None:
        for name in _unseeded.keys() & sys.modules.keys():
            with tolerate(AttributeError):  # It is still being imported.
                _unseeded[name](sys.modules[name], assignment.seed + assignment.rank)
                del _unseeded[name]


def restart_collector(assignment: Assignment) -> None:
    """Have the garbage collector run at the same steps, whatever the imports have allocated.

    Batches that it alone can free, such as Paddle's, pile up until it does, and set the peak.
    """
    if assignment.seed is not None:
        gc.collect()
