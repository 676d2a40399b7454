"""Launch every side once a round, until a stopping rule ends the experiment."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from random import Random
from typing import Generic, NamedTuple, TypeVar

Side = TypeVar("Side")


class StoppingRule(NamedTuple):
    """It stops once decided, at `most_rounds`, or when another round would not fit in `seconds`.

    A rule whose `is_decided` looks at the figures must allow for doing so after every round.
    """

    is_decided: Callable[[], bool] = lambda: False
    least_rounds: int = 1  # Lack of time never stops it before these.
    most_rounds: float = math.inf
    seconds: float = math.inf


class Experiment(Generic[Side]):
    """`launch` runs one round's sides in order. It may take a side that fails out of `sides`."""

    def __init__(
        self,
        sides: Iterable[Side],
        launch: Callable[[Sequence[Side]], None],
        starts_in_order: bool = False,
    ) -> None:
        self.sides = list(sides)
        self._launch = launch
        self._starts_in_order = starts_in_order
        self._order: list[Side] = []
        self._random = Random()  # The global generator is the caller's.
        self.rounds = 0
        self.is_out_of_time = False

    def run(self, rule: StoppingRule, after_round: Callable[[], None] = lambda: None) -> None:
        deadline, longest_s = time.monotonic() + rule.seconds, 0.0
        while self.sides and self.rounds < rule.most_rounds:
            if self.is_out_of_time or rule.is_decided():
                return
            began = time.monotonic()
            self._launch(self._next_order())
            self.rounds, now = self.rounds + 1, time.monotonic()
            # The first round also prepares the data, so it says little of those after the second.
            longest_s = now - began if self.rounds <= 2 else max(longest_s, now - began)
            self.is_out_of_time = self.rounds >= rule.least_rounds and now + longest_s > deadline
            after_round()

    def _next_order(self) -> list[Side]:
        """Follow each random order with its reverse, so that drift in the host cancels out."""
        if self.rounds % 2:
            self._order = [side for side in reversed(self._order) if side in self.sides]
        elif self._starts_in_order and not self.rounds:
            self._order = list(self.sides)
        else:
            self._order = self._random.sample(self.sides, len(self.sides))
        return self._order
