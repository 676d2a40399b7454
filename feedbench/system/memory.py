"""The memory of a whole process tree: proportional anonymous and swap, plus shared counted once."""

import re
import time
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from feedbench.model.units import MIB
from feedbench.system import procfs
from feedbench.system.segments import Segments
from feedbench.system.tree import ProcessTree

_SETTLE_S = 0.01  # Until a vfork child execs, it shows all of its parent's memory as its own.
_SMAPS_SIZE = re.compile(rb"^(\w+): +(\d+) kB", re.MULTILINE)
_HOST_SHARED = re.compile(rb"\nShmem: +(\d+)")
_MOST_POSTPONED = 3
_MOST_KEPT_OPEN = 200  # The usual limit on descriptors is 1,024.


class Reading(NamedTuple):
    """The tree's memory at one time. `by_process` has each pid's anonymous PSS and RSS."""

    at: float
    total: int
    shared: int
    file: int
    by_process: dict[int, tuple[int, int]]


class _Share(NamedTuple):
    proportional: int
    resident: int
    file: int
    mapped_shared: int
    inherited: int = 0  # The part of `proportional` that others have too.
    parent: int = 0


class TreeMemory:
    """Reads a tree's memory. `exact` costs milliseconds a process; `estimate` is cheap."""

    def __init__(self, tree: ProcessTree, segments: Segments) -> None:
        self._tree = tree
        self._segments = segments
        self._shares: dict[int, _Share] = {}
        self._first_seen: dict[int, float] = {}
        self._statms: dict[int, procfs.Polled] = {}
        self._meminfo = procfs.Polled("/proc/meminfo")
        self._held = 0
        self._host_shared = 0
        self._postponed = 0
        self.changed_at: float | None = None  # When a process came or went, if after `exact`.

    def rescan_shared(self) -> bool:
        """Look for the tree's segments again, if the host's shared memory has changed."""
        host_shared = self._read_host_shared()
        if abs(host_shared - self._host_shared) <= MIB:
            return False
        held = self._segments.held(self._tree.recent_pids(), set(self._tree.ever))
        self._held, self._host_shared = sum(held.values()), host_shared
        return True

    def estimate(self) -> Reading:
        """Return the last exact reading plus the change in RSS since then.

        It errs low: it cannot see copy-on-write, or what a process took before it was found.
        """
        now = time.monotonic()
        residents = self._residents(self._tree.recent_pids())
        host_shared = self._read_host_shared()
        if residents.keys() != self._shares.keys():
            self._follow_membership(residents)
        sizes = {
            pid: (max(0, share.proportional + residents[pid] - share.resident), residents[pid])
            for pid, share in self._shares.items()
        }
        return self._reading(now, sizes, self._held - max(0, self._host_shared - host_shared))

    def exact(self, settled: bool, meanwhile: Callable[[], None]) -> Reading | None:
        """Return a reading, or `None` if a process that just began or ended would distort it.

        Pass `settled` for a stopped tree. `meanwhile` is called after each process is read.
        """
        now = time.monotonic()
        present = self._residents(self._tree.pids())
        pids = [pid for pid in present if settled or now - self._first_seen[pid] > _SETTLE_S]
        # A new child already has its share of its parent's pages, which would then be missing.
        if len(pids) < len(present) and self._postponed < _MOST_POSTPONED:
            self._postponed += 1
            return None
        self._postponed = 0
        rollups = {}
        for pid in pids:
            rollups[pid] = _rollup(pid)
            meanwhile()
        host_shared = self._read_host_shared()
        held = self._segments.held(pids, set(self._tree.ever))
        shares = {pid: self._share(pid, rollup, held) for pid, rollup in rollups.items() if rollup}
        alive = self._residents(self._tree.pids())
        for pid in (rollups.keys() & alive.keys()) - shares.keys():  # A setuid one, say.
            shares[pid] = _Share(alive[pid], alive[pid], 0, 0)
        for pid in shares.keys() - alive.keys():
            share = shares.pop(pid)
            if share.resident - share.proportional > MIB:
                return None
        self.changed_at = None if shares.keys() == alive.keys() else now
        self._shares, self._held, self._host_shared = shares, sum(held.values()), host_shared
        sizes = {pid: (share.proportional, share.resident) for pid, share in shares.items()}
        return self._reading(time.monotonic(), sizes, self._held)

    def _follow_membership(self, residents: dict[int, int]) -> None:
        self.changed_at = time.monotonic()
        for pid in self._shares.keys() - residents.keys():
            gone = self._shares.pop(pid)
            if heir := self._shares.get(gone.parent):  # Those pages are still there.
                proportional = heir.proportional + gone.inherited
                self._shares[gone.parent] = heir._replace(proportional=proportional)
        for pid in residents.keys() - self._shares.keys():
            self._shares[pid] = _Share(0, residents[pid], 0, 0)

    def _share(self, pid: int, rollup: dict[str, int], held: dict[tuple[int, int], int]) -> _Share:
        # Before Linux 5.3 the proportional size is not split by kind.
        anonymous = rollup.get("Pss_Anon", min(rollup["Pss"], rollup["Anonymous"]))
        mapped = self._segments.only_mapped(pid, held) if rollup.get("Pss_Shmem", 0) > MIB else 0
        proportional = anonymous + rollup.get("SwapPss", 0)
        inherited = max(0, anonymous - rollup.get("Private_Dirty", anonymous))
        parent = status.parent if (status := procfs.status(pid)) else 0
        file = rollup.get("Pss_File", 0)
        return _Share(proportional, rollup["Anonymous"], file, mapped, inherited, parent)

    def _residents(self, pids: set[int]) -> dict[int, int]:
        if pids != self._first_seen.keys():
            now = time.monotonic()
            self._first_seen = {pid: self._first_seen.get(pid, now) for pid in pids}
            self._statms = {
                pid: self._statms.get(pid) or procfs.Polled(f"/proc/{pid}/statm")
                for pid in sorted(pids)[:_MOST_KEPT_OPEN]
            }
        sizes = {pid: procfs.anonymous_in(statm.read()) for pid, statm in self._statms.items()}
        sizes |= {pid: procfs.resident_anonymous(pid) for pid in pids - sizes.keys()}
        return {pid: size for pid, size in sizes.items() if size is not None}

    def _read_host_shared(self) -> int:
        found = _HOST_SHARED.search(self._meminfo.read() or b"")
        return int(found[1]) * 1024 if found else 0

    def _reading(self, at: float, sizes: dict[int, tuple[int, int]], held: int) -> Reading:
        shares = self._shares.values()
        shared = max(0, held) + sum(share.mapped_shared for share in shares)
        anonymous = sum(proportional for proportional, _ in sizes.values())
        return Reading(at, anonymous + shared, shared, sum(share.file for share in shares), sizes)


def _rollup(pid: int) -> dict[str, int]:
    """Return the totals of smaps_rollup, or add up smaps on old kernels and gVisor."""
    if rollup := procfs.counters(f"/proc/{pid}/smaps_rollup"):
        return rollup
    totals: Counter[str] = Counter()
    for name, kib in _SMAPS_SIZE.findall(procfs.read(f"/proc/{pid}/smaps") or b""):
        totals[name.decode()] += int(kib) * 1024
    return totals
