"""Keep a track for each of a job's processes, and only the telling ones once they end."""

import contextlib
import os
import re
from collections import deque

from feedbench.system import procfs
from feedbench.system.memory import Reading
from feedbench.watch.record import Share, Track

_MAX_LIVE = 1024
_RECENT, _LONGEST = 48, 16
_BRIEF_S = 1.0
_OPEN_FILES = re.compile(rb"Max open files +(\d+)")


class Tracks:
    def __init__(self, job: int) -> None:
        self._job = job
        self._live: dict[int, Track] = {}
        self._recent: deque[Track] = deque()
        self._longest: list[Track] = []

    def all(self) -> list[Track]:
        return [*self._longest, *self._recent, *self._live.values()]

    def add(self, at: float, reading: Reading) -> None:
        for pid in self._live.keys() - reading.by_process.keys():
            self._retire(self._live.pop(pid))
        for pid, sizes in reading.by_process.items():
            if pid not in self._live and len(self._live) < _MAX_LIVE:
                self._live[pid] = Track(pid, name_of(pid), pid != self._job)
            if track := self._live.get(pid):
                track.held.add((at, max(sizes)))  # Only the proportional size counts swap.

    def add_exact(self, at: float, reading: Reading) -> None:
        job = reading.total, len(reading.by_process)
        for pid, sizes in reading.by_process.items():
            if track := self._live.get(pid):
                with contextlib.suppress(OSError):
                    descriptors = len(os.listdir(f"/proc/{pid}/fd"))
                    track.shares.add(Share(at, *sizes, descriptors, *job))
                # Both change when a process execs or sets itself up.
                track.name = name_of(pid) or track.name
                if limit := _OPEN_FILES.search(procfs.read(f"/proc/{pid}/limits") or b""):
                    track.descriptor_limit = int(limit[1])

    def _retire(self, track: Track) -> None:
        if track.life_s < _BRIEF_S and track.is_worker:
            return
        self._recent.append(track)
        if len(self._recent) > _RECENT:
            self._longest.append(self._recent.popleft())
            self._longest.sort(key=lambda each: -each.life_s)
            del self._longest[_LONGEST:]


def name_of(pid: int) -> str:
    return (procfs.read(f"/proc/{pid}/comm") or b"").decode(errors="replace").strip()
