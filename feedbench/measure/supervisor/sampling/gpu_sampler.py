"""Follow the run's GPUs through NVML, from a thread of the supervisor."""

import threading
import time
from collections.abc import Sequence

from feedbench.model.result import Gpu, GpuUse
from feedbench.system.gpus import nvml

_TICK_S = 0.1
_MAX_READINGS = 20_000


class GpuSampler:
    """Samples each GPU's use, leaving out the memory that other processes held at the start."""

    def __init__(self, gpus: Sequence[Gpu]) -> None:
        self._gpus = gpus
        self._before = [nvml.usage(gpu.uuid)[1] for gpu in gpus]
        self._peaks = [0] * len(gpus)
        self._busy: list[tuple[float, list[float | None]]] = []
        self._stopping = threading.Event()
        if gpus:
            threading.Thread(target=self._run, daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def _run(self) -> None:
        while not self._stopping.wait(_TICK_S):
            busy, used = zip(*(nvml.usage(gpu.uuid) for gpu in self._gpus), strict=True)
            self._peaks = [max(peak, now or 0) for peak, now in zip(self._peaks, used, strict=True)]
            kept = self._busy if len(self._busy) < _MAX_READINGS else self._busy[::2]
            kept.append((time.monotonic(), list(busy)))
            self._busy = kept

    def use(self, start: float, stop: float) -> list[GpuUse]:
        """Return each GPU's peak memory, and its utilisation between the two times."""
        since = start + 1.0  # NVML's utilisation looks back for up to a second.
        rows = [row for at, row in self._busy[:] if since <= at <= stop]
        found = []
        for place, (gpu, before) in enumerate(zip(self._gpus, self._before, strict=True)):
            shares = [share for row in rows if (share := row[place]) is not None]
            peak = None if before is None else max(0, self._peaks[place] - before)
            found.append(GpuUse(gpu, sum(shares) / len(shares) if shares else None, peak))
        return found
