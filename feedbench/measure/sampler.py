"""Follow the tree's memory from a thread of the supervisor, within a CPU budget."""

import threading
import time

from feedbench.measure import procfs
from feedbench.measure.memory import Reading, TreeMemory

_TICK_S = 0.02
_CORE_SHARE = (
    0.01  # Of one core, each for the ticks, the exact readings and the scans for segments.
)
_SAVED_UP_S = 0.25
_TRIES = 4
_MAX_READINGS = 2000


class _Budget:
    def __init__(self) -> None:
        self._free_at = time.monotonic() - _SAVED_UP_S / _CORE_SHARE

    def allows(self) -> bool:
        return time.monotonic() >= self._free_at

    def spend(self, cpu_s: float) -> None:
        earliest = time.monotonic() - _SAVED_UP_S / _CORE_SHARE
        self._free_at = max(self._free_at, earliest) + cpu_s / _CORE_SHARE


class Sampler:
    def __init__(self, memory: TreeMemory, limit: int) -> None:
        self._memory = memory
        self.limit = limit
        self._exact_budget = _Budget()
        self._scan_budget = _Budget()
        self._last_exact = self.last = Reading(0.0, 0, 0, 0, {})
        self._spacing_s = 0.0
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self.readings: list[Reading] = []
        self.latest = 0
        self.peak: int | None = None
        self.over_limit: int | None = None
        self.error: Exception | None = None

    def start(self) -> None:
        if procfs.AVAILABLE:
            self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()

    def read_now(self, settled: bool = False) -> Reading:
        """An exact reading outside the budget, for moments when nothing is being timed."""
        with self._lock:
            for _ in range(_TRIES * procfs.AVAILABLE):
                if self._read_exactly(settled):
                    break
                time.sleep(_TICK_S)
            return self._last_exact

    def _run(self) -> None:
        cost = 0.0
        try:
            while not self._stopping.wait(min(0.1, max(_TICK_S, cost / _CORE_SHARE))):
                with self._lock:
                    cost = self._tick()
        except Exception as error:  # The run must fail: its peak would be silently low.
            self.error = error

    def _tick(self) -> float:
        started = time.thread_time()
        rescan = self._scan_budget.allows()
        estimate = self._memory.estimate(rescan)
        cost = time.thread_time() - started
        if rescan:
            self._scan_budget.spend(cost)
        self._keep(estimate)
        age = estimate.at - self._last_exact.at
        moved = abs(estimate.total - self._last_exact.total) > 0.02 * estimate.total
        # Only an exact reading sees copy-on-write, so one is due even when nothing seems to move.
        due = self._memory.stale or age > 0.5 or (moved and age > 0.1)
        over = estimate.total > self.limit
        if (over and self.over_limit is None) or (due and self._exact_budget.allows()):
            self._read_exactly()
            self._exact_budget.spend(time.thread_time() - started - cost)
        return cost

    def _read_exactly(self, settled: bool = False) -> bool:
        if reading := self._memory.exact(settled):
            self._last_exact = reading
            self._keep(reading)
            if reading.total > self.limit:
                self.over_limit = reading.total
        return bool(reading)

    def _keep(self, reading: Reading) -> None:
        """A long run keeps fewer points, and of two neighbours always the higher."""
        self.last, self.latest = reading, reading.total
        self.peak = max(self.peak or 0, reading.total)
        kept = self.readings
        if len(kept) > 1 and reading.at - kept[-2].at < self._spacing_s:
            kept[-1] = max(kept[-1], reading, key=_total)
        else:
            kept.append(reading)
        if len(kept) > _MAX_READINGS:
            kept[:] = [max(kept[at : at + 2], key=_total) for at in range(0, len(kept), 2)]
            self._spacing_s = (kept[-1].at - kept[0].at) / len(kept) * 2


def _total(reading: Reading) -> int:
    return reading.total
