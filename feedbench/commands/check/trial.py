"""Add pairs of launches of two sides until the gates are decided. Runs in the command."""

import random
import time
from collections.abc import Callable, Mapping

from feedbench.analysis.stage_changes import slower_stages
from feedbench.commands.check import gates
from feedbench.commands.check.gates import Pair
from feedbench.commands.check.outcome import Gate
from feedbench.commands.check.sides import Side, Sides
from feedbench.model.findings import Finding
from feedbench.model.progress import OnProgress, labelled
from feedbench.model.result import Result, StageChange

_DEFAULT_S = 300.0
_DEFAULT_PAIRS = 4  # However long they take: fewer can seldom decide.


class SideFailed(Exception):
    def __init__(self, side: Side, cause: Finding) -> None:
        self.side, self.why = side, cause.message.partition("\n")[0]
        message = f"In {side.name}: {cause.message}"
        self.finding = Finding(cause.code, "error", message, cause.evidence)


class Trial:
    """The pairs of `base` and `own` so far. `label` goes before each one's progress."""

    def __init__(
        self, sides: Sides, base: Side, own: Side, limits: Mapping[str, float], label: str = ""
    ) -> None:
        self.base, self.own = base, own
        self._sides, self._limits, self._label = sides, limits, label
        self._base_first = False
        self._is_late = False
        self.pairs: list[Pair] = []
        self.results: list[tuple[str, Result]] = []

    @property
    def gates(self) -> list[Gate]:
        return gates.gates(self.pairs, self._limits, final=self._is_late)

    def decide(
        self, seconds: float | None, on_progress: OnProgress, on_pair: Callable[[], None]
    ) -> None:
        deadline, longest_s = time.monotonic() + (seconds or _DEFAULT_S), 0.0
        while not (self.pairs and (self._is_late or gates.is_decided(self.gates))):
            began = time.monotonic()
            self.add_pair(on_progress)
            now, count = time.monotonic(), len(self.pairs)
            longest_s = now - began if count <= 2 else max(longest_s, now - began)
            self._is_late = now + longest_s > deadline and bool(seconds or count >= _DEFAULT_PAIRS)
            on_pair()

    def slower_stages(self, on_progress: OnProgress) -> list[StageChange]:
        """If it is a regression in time, profile both sides and return the stages to blame."""
        slower = [
            gate.cost.value - 1
            for gate in self.gates
            if gate.outcome == "regression" and gate.cost and gate.metric != gates.MEMORY
        ]
        if not slower:
            return []
        shown = labelled(on_progress, "timing the stages of both sides")
        before, after = self._sides.profile([self.base, self.own], shown)
        return slower_stages(before, after, min(slower))

    def add_pair(self, on_progress: OnProgress) -> None:
        # Each goes first equally often, in an order that no periodic load can follow.
        # The base never starts, so that a misspelt target is not blamed on it.
        if done := len(self.pairs):
            self._base_first = not self._base_first if done % 2 else random.random() < 0.5
        order = (self.base, self.own) if self._base_first else (self.own, self.base)
        results, from_turns = self._sides.measure(
            order, on_progress, f"{self._label}pair {done + 1}"
        )
        self.results += zip((side.name for side in order), results, strict=False)
        if results[-1].status == "failed":
            raise SideFailed(order[len(results) - 1], results[-1].findings[0])
        first, second = map(dict.__or__, gates.figures_of(*results), from_turns)
        self.pairs.append((first, second) if self._base_first else (second, first))
