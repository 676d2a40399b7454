"""Notice that a script trains on batches that feedbench does not see, and have it stopped."""

import time

from feedbench.frameworks import sites
from feedbench.frameworks.adapter import Adapter
from feedbench.frameworks.events import Listener
from feedbench.measure.protocol import Assignment
from feedbench.measure.script import handover

_LEAST_STEPS = 3
_BEFORE_A_LOADER_S = 5.0  # A script may fit something small as it starts.
_AFTER_A_PASS_S = 15.0  # It may have batches in hand, or another model to train between epochs.


class UnseenTraining(Listener):
    """Counts training steps from the start until `pause`, and from each `resume`."""

    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._adapters: list[Adapter] = []
        # With --loader, the user has said that training comes later.
        self._limit_s: float | None = None if assignment.scenario.loader else _BEFORE_A_LOADER_S
        self._steps, self._first_at = 0, 0.0

    def framework_imported(self, adapter: Adapter) -> None:
        self._adapters.append(adapter)
        self._set_limit(self._limit_s)

    def pause(self) -> None:
        """The training loader has given a batch."""
        self._set_limit(None)

    def resume(self) -> None:
        """Its pass has ended."""
        self._steps = 0
        self._set_limit(_AFTER_A_PASS_S)

    def _set_limit(self, limit_s: float | None) -> None:
        self._limit_s = limit_s
        for adapter in self._adapters:
            adapter.watch_steps(limit_s is not None)

    def step_ended(self) -> None:
        if not self._limit_s:
            return
        self._steps += 1
        if self._steps == 1:
            self._first_at = time.monotonic()
            handover.note(self._assignment, "trains", str(sites.user_site()))
        elif self._steps >= _LEAST_STEPS and time.monotonic() > self._first_at + self._limit_s:
            self._limit_s = None
            handover.ask_to_stop(self._assignment, "unseen", str(sites.user_site()))
