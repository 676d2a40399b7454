"""Predict from the trials so far which number of workers is worth a trial, and which would fit."""

import math
from collections.abc import Iterator, Sequence

from feedbench.analysis.costs import Costs, Point, can_fit, drain_use, has_worker_processes
from feedbench.commands.tune.trials import Tried
from feedbench.experiment.knobs import Knobs
from feedbench.model.result import Result

_FULL = 0.92  # Of the cores.
_WORTH_A_LOOK = 1.12  # Fewer workers get a trial if they are predicted to be at most so slow.
_POOR_SCALING = 0.35  # Of the gain that as many more workers should bring.
_SHM_SHARE = 0.9


def cores_are_full(result: Result) -> bool:
    metrics, use = result.metrics, drain_use(result)
    used = (metrics.cpu_s_per_sample or 0) * (metrics.capacity_samples_per_s or 0)
    taken = min(use.queued, use.others) + use.steal + use.throttled
    return used + taken >= _FULL * result.environment.usable_cpus


class Workers:
    """The trials that differ from `like` only in their workers."""

    def __init__(self, like: Tried, tried: Sequence[Tried], knobs: Knobs) -> None:
        self._like, self._knobs = like, knobs
        self._gpus, self._host = knobs.scenario.gpus, like.result.environment
        self._by_count = {
            count: each
            for each in sorted(tried, key=lambda each: each.speed)  # The faster of two is kept.
            if (count := knobs.workers_in(each.changes)) is not None
            and each.changes == knobs.changed(like.changes, {knobs.workers: count})
        }
        self._points = [
            Point(count, each.result)
            for count, each in self._by_count.items()
            if each.works and can_fit(each.result)
        ]
        self._own = knobs.workers_in(like.changes) or 0
        lone = [Point(knobs.workers_in(like.changes), like.result)]
        self.costs = Costs.of(self._points or lone, like.loader.batches)

    @property
    def most(self) -> int:
        """The most workers that are expected to fit, in memory and in /dev/shm."""
        result, costs = self._like.result, self.costs
        limit = result.scenario.memory_limit or math.inf
        most = costs.workers_that_fit(self._gpus, limit)
        knows_memory = sum(bool(each.workers) for each in self._points) > 1
        if not knows_memory and not has_worker_processes(result):
            # Nothing shows yet what a worker takes. At worst, it is as much as all there is.
            at_worst = int(limit / max(1, self._like.peak) * max(1, self._own))
            if not self._own:  # The main process is one of those that fit.
                at_worst -= 1
            most = min(most, max(self._own + 1, at_worst))
        shm = _SHM_SHARE * (self._host.shm_bytes or math.inf)
        return min(most, costs.workers_that_fit_shm(self._gpus, shm))

    def next(self) -> int | None:
        """Return the number to try next, if `like` is the best so far."""
        working = [count for count, each in self._by_count.items() if each.works]
        dead = [count for count in self._by_count if count > max(working, default=0)]
        for wanted in self._worth_trying():
            count = min(wanted, self.most)
            if dead and count >= min(dead):
                count = (max(working) + min(dead)) // 2
            if count > 0 and count not in self._by_count:
                return count
        return None

    def _worth_trying(self) -> Iterator[int]:
        """Yield counts to try. 0 is never one: nothing would read while a real GPU computes."""
        best, own, costs, gpus = self._like, self._own, self.costs, self._gpus
        if not own and best.is_enough:
            return
        useful = costs.useful_workers(gpus, self._host.usable_cpus)
        if useful < own or not best.is_enough:
            yield useful
        pace_s = best.inside_s
        below = max((count for count in self._by_count if count < own), default=0)
        wants_more = best.stalls_inside_epochs and not cores_are_full(best.result)
        if not wants_more or self._has_stopped_scaling(below):
            yield min(own, costs.workers_for(gpus, pace_s))  # So few may do as well.
        if wants_more:
            if own == max(self._by_count):
                yield math.ceil(max(1, own) * min(2.0, best.slowdown))
            elif 2 * own > max(self._by_count):
                yield 2 * own  # A few more did not help, but noise may have hidden so small a gain.
        for fewer in ((below + own + 1) // 2, own - 1):
            if fewer > below and costs.workers_step_s(gpus, fewer) <= _WORTH_A_LOOK * pace_s:
                yield fewer

    def _has_stopped_scaling(self, below: int) -> bool:
        if not below or not (fewer := self._by_count[below]).works:
            return False
        return self._like.speed / fewer.speed - 1 < _POOR_SCALING * (self._own / below - 1)
