"""Share the time between the search and the launches that confirm its winner."""

import time

from feedbench.model.progress import OnProgress, Progress, labelled

_DEFAULT_S = 600.0
_PROMPT_S = 80.0  # With no --budget, confirming may go on until then, or as long as the search.
_SEARCH_SHARE = 0.6
_LAUNCHES_TO_CONFIRM, _LAUNCHES_TO_COMPARE = 4, 2


class OutOfTime(Exception):
    """The budget leaves no time for a launch."""


class Budget:
    def __init__(self, seconds: float | None) -> None:
        self.seconds = seconds or _DEFAULT_S
        self._is_given = seconds is not None
        self._began = time.monotonic()
        self.launch_s = 0.0  # What the latest launch took.

    @property
    def spent_s(self) -> float:
        return time.monotonic() - self._began

    def guard(self, on_progress: OnProgress, name: str) -> OnProgress:
        """Return a callback that ends its launch with the budget, or raise if none would fit."""

        def guarded(progress: Progress) -> None:
            if self.spent_s >= self.seconds:
                raise OutOfTime
            on_progress(progress)

        if self.spent_s + self.launch_s / 2 > self.seconds:
            raise OutOfTime
        return labelled(guarded, name)

    def is_time_to_confirm(self) -> bool:
        left_s = self.seconds - self.spent_s
        return _LAUNCHES_TO_CONFIRM * self.launch_s < left_s < (1 - _SEARCH_SHARE) * self.seconds

    def is_time_to_compare(self) -> bool:
        """Whether another trial would leave no time to compare the winner's samples."""
        return self.seconds - self.spent_s < (1 + _LAUNCHES_TO_COMPARE) * self.launch_s

    def left_to_confirm_s(self, search_s: float) -> float:
        limit_s = self.seconds if self._is_given else max(_PROMPT_S, 2 * search_s)
        return limit_s - self.spent_s
