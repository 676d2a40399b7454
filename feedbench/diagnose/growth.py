"""How memory and descriptors move over one launch's snapshots. Rates are for each sample."""

import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import groupby, pairwise
from typing import NamedTuple

from feedbench.analysis.trend import LEAST_POINTS, Point, Trend, level, steady_rise, windows
from feedbench.model.evidence import Evidence, MemorySnapshot, Process
from feedbench.model.units import MIB

ROLES = ("main", "workers", "shared")
_OBJECT_BYTES = 48  # About the mean of Python's small objects.
_IN_USE_FLOOR = 300, MIB / 3  # Bytes a sample, and bytes in all.
_RESIDENT_FLOOR = 300, 6 * MIB
_TRIMMED = 0.12  # Workers start up, and finish before the epoch does.

Figure = Callable[[Process], float]


class Growth(NamedTuple):
    """`in_use` is whether malloc and Python bear the kernel's figure out."""

    role: str
    rate: float
    in_use: bool


def _in_use(process: Process) -> float:
    return (process.heap or 0) + (process.objects or 0) * _OBJECT_BYTES


def _clears(rise: Trend, floor: tuple[float, float]) -> bool:
    return rise.rate >= floor[0] and rise.amount >= floor[1]


class Epoch:
    """Its snapshots while one set of processes lived: a fit across two would read far too low."""

    def __init__(self, snapshots: Sequence[MemorySnapshot], is_whole: bool) -> None:
        self.all = snapshots
        sets = Counter(frozenset(each.processes) for each in snapshots)
        self.pids = max(
            sets, key=lambda pids: (sets[pids] >= LEAST_POINTS and len(pids), sets[pids])
        )
        self.steady = [each for each in snapshots if each.processes.keys() == self.pids]
        cut = int(_TRIMMED * len(self.steady))
        self.inner = self.steady[cut : len(self.steady) - cut * is_whole]

    def points(self, role: str, figure: Figure) -> list[Point]:
        if role == "shared":
            return [(each.samples, each.shared) for each in self.inner]
        own = self.members(role)
        return [
            (each.samples, sum(figure(each.processes[pid]) for pid in own)) for each in self.inner
        ]

    def members(self, role: str) -> list[int]:
        processes = self.steady[0].processes
        return [pid for pid in self.pids if processes[pid].is_rank == (role == "main")]

    def growth(self, role: str) -> Growth | None:
        resident = steady_rise(self.points(role, lambda each: each.resident))
        if role == "shared":
            return Growth(role, resident.rate, True) if _clears(resident, _RESIDENT_FLOOR) else None
        in_use = steady_rise(self.points(role, _in_use))
        if not _clears(in_use, _IN_USE_FLOOR):
            return (
                Growth(role, resident.rate, False) if _clears(resident, _RESIDENT_FLOOR) else None
            )
        # malloc's count is exact, but small objects' size is a guess, and untouched pages are free.
        guessed = (
            steady_rise(self.points(role, lambda each: each.heap or 0)).rate < 0.8 * in_use.rate
        )
        untouched = resident.rate < 0.7 * in_use.rate and resident.amount > 32 * MIB
        by_kernel = untouched or (guessed and resident.rate > 0.6 * in_use.rate)
        return Growth(role, resident.rate if by_kernel else in_use.rate, True)

    def busiest(self, role: str) -> tuple[int, Process]:
        first, last = self.inner[0].processes, self.inner[-1].processes
        pid = max(self.members(role), key=lambda pid: last[pid].resident - first[pid].resident)
        return pid, last[pid]

    @property
    def level(self) -> float:
        return level([(each.samples, each.total) for each in self.inner])

    @property
    def peak(self) -> int:
        return max(each.total for each in self.all)


class MemoryTrends:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        grouped = groupby(evidence.snapshots, lambda each: each.epoch)
        epochs = [Epoch(list(each), number < evidence.whole_epochs) for number, each in grouped]
        self.whole = epochs[: evidence.whole_epochs]
        self.epochs = epochs if epochs and len(epochs[-1].inner) >= LEAST_POINTS else self.whole
        self.ranks = evidence.result.scenario.ranks

    @property
    def can_fit(self) -> bool:
        return bool(self.epochs) and all(
            len(each.inner) >= LEAST_POINTS for each in self.epochs[-1:]
        )

    @cached_property
    def batch_bytes(self) -> int:
        return max(
            (each.size_bytes for rank in self.evidence.deliveries for each in rank), default=0
        )

    @property
    def in_flight_bytes(self) -> int:
        """How far memory may move just by which batches are under way."""
        processes = max((len(each.pids) for each in self.epochs), default=0)
        return 2 * self.batch_bytes * (processes + self.ranks)

    @property
    def epoch_samples(self) -> int | None:
        steps = self.evidence.result.series.steps
        if self.whole:
            return sum(
                count for count, epoch in zip(steps.samples, steps.epoch, strict=True) if not epoch
            )
        batches, scenario = self.evidence.declared.get("batches"), self.evidence.result.scenario
        declared = batches and batches * self.ranks * (scenario.batch_size or 0)
        return (scenario.samples if scenario.reader else declared) or None

    @property
    def workers_restart(self) -> bool:
        first, last = (set(self.epochs[at].members("workers")) for at in (0, -1))
        return bool(last - first)

    def in_first_epoch(self) -> Growth | None:
        return _sum([self.epochs[0].growth(role) for role in ROLES]) if self.epochs else None

    def in_warm_epochs(self) -> Growth | None:
        """What rises inside each of them, or in all but one of many."""
        found = []
        for role in ROLES:
            rises = [rise for each in self.epochs[1:] if (rise := each.growth(role))]
            if rises and len(rises) >= 0.74 * (len(self.epochs) - 1):
                rate = statistics.median(each.rate for each in rises)
                found.append(
                    Growth(role, rate, 2 * sum(each.in_use for each in rises) >= len(rises))
                )
        return _sum(found)

    def keeps(self, rate: float) -> bool:
        """Whether much of what an epoch gained at that rate is still there in the next."""
        earlier, later = (each.level for each in self.epochs[-2:])
        return later - earlier > 0.3 * rate * (self.epoch_samples or 0)

    def is_levelling_off(self, role: str) -> bool:
        """As a cache does when each process sees other samples in each epoch."""
        rates = [rise.rate if (rise := each.growth(role)) else 0.0 for each in self.epochs]
        falling = all(later < 0.95 * earlier for earlier, later in pairwise(rates))
        return len(rates) > 2 and falling and rates[-1] < 0.7 * rates[0]

    def across_epochs(self) -> Growth | None:
        """For what a draining buffer or uneven batches hide, and what each epoch leaves."""
        if len(self.whole) < 3 or not self.epoch_samples:
            return None
        lasting = frozenset.intersection(*(each.pids for each in self.whole))
        in_use = {
            role: [
                level(
                    [(c.samples, sum(_in_use(c.processes[pid]) for pid in own)) for c in each.inner]
                )
                for each in self.whole
            ]
            for role in ROLES[:2]
            for own in [lasting.intersection(self.whole[0].members(role))]
        }
        for role, levels in in_use.items():
            if gain := _gain_an_epoch(levels, 1.5 * MIB + self.in_flight_bytes / 4):
                return Growth(role, gain / self.epoch_samples, True)
        gain = _gain_an_epoch(
            [each.level for each in self.whole], 12 * MIB + self.in_flight_bytes / 2
        )
        role = "workers" if len(self.whole[-1].pids) > len(self.whole[1].pids) else "main"
        return Growth(role, gain / self.epoch_samples, False) if gain else None

    def climb_of_peaks(self) -> int:
        """From the first epoch's to the highest, if that is more than batches account for."""
        climb = max(each.peak for each in self.whole) - self.whole[0].peak if self.whole else 0
        return climb if climb > max(48 * MIB, self.in_flight_bytes) else 0

    def copied_bytes(self) -> float:
        """Proportional memory that rose bit by bit with no rise in resident memory."""
        if not self.epochs or not (workers := len(self.epochs[0].members("workers"))):
            return 0.0
        copied = [
            sum(each.proportional - each.resident for each in snapshot.processes.values())
            for snapshot in self.epochs[0].steady
        ]
        gains = sorted(later - earlier for earlier, later in pairwise(copied))
        gradual = sum(gains[: len(gains) - workers])  # A garbage collection makes one jump in each.
        floor = 14 * MIB + 5 * MIB * workers + 3 * self.batch_bytes * self.ranks
        return sum(gains) if gradual > floor else 0.0

    def descriptors(self) -> tuple[str, float] | None:
        """Whose they are, and how many more there are for each sample."""
        for role in ROLES[:2]:
            rises = [
                steady_rise(each.points(role, lambda p: p.descriptors)) for each in self.epochs
            ]
            later = rises[1:] or rises
            leaking = [each for each in later if each.amount >= 12 * self.ranks]
            # The newest epoch may have met the loader's own limit.
            if leaking and len(leaking) >= max(1, len(later) - (len(later) > 2)):
                return role, statistics.median(each.rate for each in leaking)
        counts = [level(each.points("main", lambda p: p.descriptors)) for each in self.whole]
        gain = _gain_an_epoch(counts, 12 * self.ranks) if len(counts) > 2 else 0
        return ("main", gain / self.epoch_samples) if gain and self.epoch_samples else None

    def batch_growth(self) -> tuple[float, float] | None:
        """The size of the first batches and of the last, if they grow through an epoch."""
        for _, own in groupby(self.evidence.deliveries[0], lambda each: each.epoch):
            sizes = [each.size_bytes for each in own]
            if len(sizes) < LEAST_POINTS:
                continue
            medians = [statistics.median(part) for part in windows(sizes, 4)]
            ordered = sum(a <= b for a, b in pairwise(sizes)) > 0.7 * len(sizes)
            rising = all(a < b for a, b in pairwise(medians)) and medians[-1] > 1.5 * medians[0]
            if rising and (ordered or len(sizes) > 40) and medians[-1] - medians[0] > MIB / 4:
                return sizes[0], max(sizes)
        return None


def _gain_an_epoch(levels: Sequence[float], floor: float) -> float:
    """Nothing unless each epoch adds some, and the last about as much as those before."""
    gains = [later - earlier for earlier, later in pairwise(levels)]
    lasting = min(gains) > floor and gains[-1] > 0.6 * statistics.median(gains[:-1][-3:])
    return statistics.median(gains[1:]) if lasting else 0.0


def _sum(found: Sequence[Growth | None]) -> Growth | None:
    """Named after the largest part. Parts that malloc bears out displace the others."""
    parts = [each for each in found if each]
    parts = [each for each in parts if each.in_use] or parts
    largest = max(parts, key=lambda each: each.rate, default=None)
    return largest and largest._replace(rate=sum(each.rate for each in parts))
