"""Tell a leak from a cache, from malloc, from copy-on-write and from growing batches."""

from collections.abc import Iterator

from feedbench.analysis.samples import Samples
from feedbench.diagnose import memory_findings as words
from feedbench.diagnose.experiments import LEAST_EPOCHS, Lab
from feedbench.diagnose.growth import MIB, Growth, Movement
from feedbench.model.result import Finding

_ALLOCATOR_SETTINGS = ({"MALLOC_MMAP_THRESHOLD_": "32768"}, {"MALLOC_ARENA_MAX": "1"})
_LEAST_CACHE_BYTES = 12 * MIB
_LEAST_REPLAYED_STEPS = 12


class MemoryDiagnosis:
    def __init__(self, lab: Lab, samples_per_s: float | None) -> None:
        self._lab = lab
        self._samples_per_s = samples_per_s
        self.moved = Movement(lab.first)

    def findings(self) -> Iterator[Finding]:
        moved = self.moved
        if not moved.epochs:
            return
        if descriptors := moved.descriptors():
            yield words.descriptor_leak(moved, *descriptors)
        if copied := moved.copied_bytes():
            yield words.copy_on_write(moved, copied)
        if batches := moved.batch_growth():
            yield words.batch_growth(moved, *batches)
        if len(moved.epochs) == 1:
            found = None if batches else self._within_one_epoch()
        else:
            found = self._over_epochs(batches_grow=bool(batches))
        if found:
            yield found

    def _over_epochs(self, batches_grow: bool) -> Finding | None:
        moved = self.moved
        warm = None if batches_grow else moved.in_warm_epochs()
        if warm and warm.in_use:
            return self._kept_on_every_pass(warm)
        across = moved.across_epochs()
        cold = None if batches_grow else self._large(moved.in_first_epoch())
        if across and across.in_use and (confirmed := self._lasts()):
            return self._leak(confirmed, epochs=LEAST_EPOCHS)
        if cold and cold.in_use and not warm:
            return words.cache(moved, cold, discarded=moved.evidence.cache_discarded)
        if retained := self._retention():
            return retained
        if (warm or across) and not (across and across.in_use) and (confirmed := self._lasts()):
            return self._leak(confirmed, epochs=LEAST_EPOCHS)
        if cold and (
            cold.in_use
            or cold.rate * (moved.epoch_samples or 0) > 4 * moved.in_flight_bytes + 64 * MIB
        ):
            return words.cache(moved, cold)
        return None

    def _kept_on_every_pass(self, growth: Growth) -> Finding:
        """A cache does that too, if it is lost at each epoch or each process sees new samples."""
        lab, moved = self._lab, self.moved
        if moved.evidence.cache_discarded:
            return words.cache(moved, growth, discarded=True)
        workers = len(moved.epochs[-1].members("workers"))
        restarts = growth.role == "workers" and moved.workers_restart
        copies = 1 if restarts else workers if growth.role == "workers" else moved.ranks
        if lab.can_be_simpler and (growth.role == "workers" or moved.ranks > 1):
            alone = Movement(lab.alone(LEAST_EPOCHS))
            cold = alone.in_first_epoch()
            if (
                len(alone.epochs) > 1
                and cold
                and cold.rate > 0.5 * growth.rate
                and not alone.in_warm_epochs()
            ):
                return words.cache(moved, cold._replace(role=growth.role), copies, restarts)
        if moved.is_levelling_off(growth.role):
            return words.cache(moved, moved.in_first_epoch() or growth, copies)
        doubt = None
        if restarts and not lab.first.result.scenario.workers:
            doubt = (
                "A cache in each worker would look the same: give the function a workers parameter "
                "to tell."
            )
        return self._leak(growth, epochs=1, doubt=doubt)

    def _within_one_epoch(self) -> Finding | None:
        """The epoch outlasted the launch, so the second pass is over its first batches alone."""
        moved = self.moved
        growth = moved.in_first_epoch()
        if not growth or not (growth.in_use or self._large(growth)):
            return None
        if moved.evidence.declared.get("memory_cache"):
            return words.cache(moved, growth) if self._large(growth) else None
        steps = len(moved.evidence.result.series.steps.step_s) // 4
        if steps >= _LEAST_REPLAYED_STEPS:
            again = Movement(self._lab.replayed(steps, in_workers=growth.role == "workers"))
            counts = Samples(again.evidence).counts
            same = len(counts) > 1 and len(counts[0] & counts[1]) > 0.8 * len(counts[0]) > 0
            if same and again.in_first_epoch() and not again.in_warm_epochs():
                return words.cache(moved, growth)
            # What each pass gives back at its end may be a buffer that is still filling.
            if same and again.in_warm_epochs() and again.keeps(growth.rate):
                return self._leak(growth, epochs=1)
        return words.undecided(moved, growth, self._samples_per_s)

    def _large(self, growth: Growth | None) -> Growth | None:
        first = self.moved.epochs[0].all
        samples = max(first[-1].samples, self.moved.epoch_samples or 0)
        floor = _LEAST_CACHE_BYTES + self.moved.in_flight_bytes / 2
        return growth if growth and growth.rate * samples > floor else None

    def _lasts(self) -> Growth | None:
        """Healthy loaders drift for a few epochs too, so weak evidence gets a longer launch."""
        longer = Movement(self._lab.longer())
        warm = None if longer.batch_growth() else longer.in_warm_epochs()
        if warm and longer.epochs[-1].growth(warm.role) and not longer.is_levelling_off(warm.role):
            return warm
        return longer.across_epochs()

    def _retention(self) -> Finding | None:
        if not (climb := self.moved.climb_of_peaks()):
            return None
        peaks, levels = ([getattr(e, name) for e in self.moved.whole] for name in ("peak", "level"))
        if max(levels) - levels[0] < climb / 4:  # Only spikes, which a checkpoint catches by luck.
            return None
        for setting in _ALLOCATOR_SETTINGS:
            tried = Movement(self._lab.with_variables(setting))
            peak = max((each.peak for each in tried.whole), default=0)
            if len(tried.whole) == len(peaks) and peak < max(peaks) - 0.6 * climb:
                return words.retention(self.moved, setting, peak)
        return None

    def _leak(self, growth: Growth, epochs: int, **more: object) -> Finding:
        lab = self._lab
        if lab.scenario.device != "emulated":
            bare = Movement(lab.without_model())
            own = (
                bare.in_warm_epochs()
                or bare.across_epochs()
                or (None if bare.whole else bare.in_first_epoch())
            )
            more["culprit"] = "loader" if own and own.rate > 0.5 * growth.rate else "model"
        source = words.origin(lab.traced(epochs), growth)
        return words.leak(self.moved, growth, source, self._samples_per_s, **more)
