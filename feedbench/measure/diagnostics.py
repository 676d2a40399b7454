"""What a launch records, and how it steps if it is not timed."""

import math
from typing import NamedTuple

from feedbench.probes.deliveries import Deliveries
from feedbench.probes.probe import Probe


class Diagnostics(NamedTuple):
    """With `seconds`, the launch has no timed phases: it only takes steps for its probes."""

    probes: tuple[Probe, ...]
    seconds: float | None = None
    most_steps: float = math.inf
    # It goes on past `seconds` until it has so many steps, but not past `most_seconds`.
    least_steps: int = 0
    most_seconds: float = math.inf
    pause_s: float = 0.0  # Before each step.
    replayed_steps: int | None = None  # Every epoch replays so many steps of the first.

    @property
    def is_timed(self) -> bool:
        return self.seconds is None

    def has(self, kind: type[Probe]) -> bool:
        return any(isinstance(each, kind) for each in self.probes)

    def goes_on(self, steps: int, spent_s: float) -> bool:
        if steps < self.least_steps:
            return spent_s < self.most_seconds
        return steps < self.most_steps and spent_s < (self.seconds or 0)


TIMED = Diagnostics((Deliveries(),))
