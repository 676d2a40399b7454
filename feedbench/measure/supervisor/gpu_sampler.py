"""Follow the run's GPUs through NVML, from a thread of the supervisor."""

import threading
import time
from collections.abc import Sequence

from feedbench.model.result import Gpu, GpuUse
from feedbench.system import nvml

_TICK_S = 0.1
_MAX_READINGS = 20_000


class GpuSampler:
    """Memory counts from what each GPU held at the start, which was other processes'."""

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
        """Utilisation is between the two times. NVML's looks back for up to a second."""
        since = start + 1.0
        rows = [row for at, row in self._busy[:] if since <= at <= stop]
        found = []
        for place, (gpu, before) in enumerate(zip(self._gpus, self._before, strict=True)):
            shares = [share for row in rows if (share := row[place]) is not None]
            peak = None if before is None else max(0, self._peaks[place] - before)
            found.append(GpuUse(gpu, sum(shares) / len(shares) if shares else None, peak))
        return found
