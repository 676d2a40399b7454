"""Ask Linux about a process. Each answer is `None` if it has gone, or if there is no /proc."""

import ctypes
import mmap
import os
import signal
import sys
import time
from typing import NamedTuple

AVAILABLE = os.path.exists("/proc/self/stat")
_TICKS_PER_S = os.sysconf("SC_CLK_TCK")
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


class Status(NamedTuple):
    parent: int
    group: int
    zombie: bool
    exit_status: int
    reaped_cpu_s: float


def read(path: str) -> bytes | None:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return None


def counters(path: str) -> dict[str, int]:
    """The lines of a file such as meminfo or memory.stat. Sizes in kB become bytes."""
    rows = [line.split() for line in (read(path) or b"").decode(errors="replace").splitlines()]
    return {
        row[0].rstrip(":"): int(row[1]) * (1024 if row[-1] == "kB" else 1)
        for row in rows
        if len(row) > 1 and row[1].isdigit()
    }


def status(pid: int) -> Status | None:
    text = read(f"/proc/{pid}/stat")
    if not text:
        return None
    fields = text.rpartition(b")")[2].split()  # The name before it may hold spaces.
    reaped = (int(fields[13]) + int(fields[14])) / _TICKS_PER_S
    return Status(int(fields[1]), int(fields[2]), fields[0] == b"Z", int(fields[49]), reaped)


def cpu_seconds(pid: int) -> float | None:
    """From the process's CPU clock, since /proc rounds to 10 ms."""
    try:
        return time.clock_gettime(~pid << 3 | 2)
    except OSError:
        return None


def resident_anonymous(pid: int) -> int | None:
    """Cheap, but blind to what is shared with a parent. It is `None` once a process is exiting."""
    fields = (read(f"/proc/{pid}/statm") or b"0").split()
    return (int(fields[1]) - int(fields[2])) * mmap.PAGESIZE if int(fields[0]) else None


def die_with_parent(number: int = signal.SIGKILL) -> None:
    _prctl(_PR_SET_PDEATHSIG, number)


def adopt_orphans() -> None:
    """Keep in this process's tree any descendant that outlives its parent."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)
