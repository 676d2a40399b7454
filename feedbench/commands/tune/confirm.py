"""Check the winner against the original in fresh launches: the search may have been lucky."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from feedbench.analysis.stats import intervals
from feedbench.commands.tune.choice import is_as_lean
from feedbench.commands.tune.trials import AS_FAST, Tried
from feedbench.experiment.knobs import Knobs, Settings
from feedbench.experiment.rounds import Experiment, StoppingRule
from feedbench.model.files.comparison import Estimate

_LEAST_PAIRS, _MOST_PAIRS = 2, 6
_LEVEL = 1 - 0.0158  # Pocock's level for five looks, so that the last interval holds at 95%.


@dataclass
class Confirmation:
    """`is_better` stays `None` until it is decided."""

    changes: Settings
    knobs: Knobs
    searched: list[Tried]
    winners: list[Tried] = field(default_factory=list)
    originals: list[Tried] = field(default_factory=list)
    is_better: bool | None = None

    def run(
        self, launch: Callable[[Settings], Tried], original_works: bool, seconds: float
    ) -> None:
        def launch_round(order: Sequence[Settings]) -> None:
            for changes in order:
                (self.winners if changes else self.originals).append(launch(changes))
            if not all(each.works for each in self.originals):
                experiment.sides = [self.changes]
            if not self.winners[-1].works:
                self.is_better = False
            elif (pairs := len(self.winners)) >= _LEAST_PAIRS:
                # With no ratio, the winner works and the original does not.
                self.is_better = self._judge(pairs == _MOST_PAIRS) if self.speed else True

        sides = [self.changes, {}] if original_works else [self.changes]
        experiment = Experiment(sides, launch_round)
        rule = StoppingRule(lambda: self.is_better is not None, _LEAST_PAIRS, _MOST_PAIRS, seconds)
        experiment.run(rule)

    @property
    def speed(self) -> Estimate | None:
        return self._ratio(lambda each: each.speed)

    @property
    def memory(self) -> Estimate | None:
        return self._ratio(lambda each: each.peak or 1)

    @property
    def may_be_better(self) -> bool:
        """Whether it is better, or else each launch so far has said so."""
        if self.is_better is not None or not self.speed:
            return self.is_better is not False
        own, base = ([each.speed for each in side] for side in self._sides())
        is_faster = min(own) > AS_FAST * max(base)
        return is_faster or (self._is_cheaper() and AS_FAST * max(own) >= max(base))

    def _sides(self) -> tuple[list[Tried], list[Tried]]:
        return undisturbed(self.winners), undisturbed(self.originals)

    def _ratio(self, figure: Callable[[Tried], float]) -> Estimate | None:
        sides = self.winners, self.originals
        if not all(side and all(each.works for each in side) for side in sides):
            return None
        own, base = ([*map(figure, side)] for side in self._sides())
        # Two launches say little of their own noise, so those of the search help to show it.
        earlier = [[*map(figure, self._searched_like(side[0]))] for side in self._sides()]
        return intervals.ratio(own, base, _LEVEL, earlier)

    def _searched_like(self, launch: Tried) -> list[Tried]:
        alike = [each for each in self.searched if each.changes == launch.changes and each.works]
        return [each for each in alike if not each.was_disturbed(launch)]

    def _is_cheaper(self) -> bool:
        own, base = ([each.peak for each in side] for side in self._sides())
        has_fewer = (self.knobs.workers_in(self.changes) or 0) < (self.knobs.workers_in({}) or 0)
        is_as_small = is_as_lean(statistics.fmean(own), statistics.fmean(base))
        return not is_as_lean(min(base), max(own)) or (has_fewer and is_as_small)

    def _judge(self, is_last: bool) -> bool | None:
        speed, is_cheaper = self.speed, self._is_cheaper()
        assert speed and speed.low and speed.high
        if speed.low > 1 and speed.value > AS_FAST:
            return True
        if is_cheaper and speed.value * AS_FAST >= 1:
            return True
        is_hopeless = speed.high * AS_FAST < 1 or (speed.high < AS_FAST and not is_cheaper)
        return False if is_last or is_hopeless else None


def undisturbed(launches: list[Tried]) -> list[Tried]:
    """Leave out those that other work disturbed, if enough remain for an interval."""
    calm = [one for one in launches if not any(map(one.was_disturbed, launches))]
    return calm if len(calm) >= _LEAST_PAIRS else launches


def typical(launches: list[Tried]) -> Tried:
    """Return the launch of median speed, or a failed one if there is any."""
    ranked = sorted(undisturbed(launches), key=lambda each: each.speed)
    return next((each for each in launches if not each.works), ranked[(len(ranked) - 1) // 2])
