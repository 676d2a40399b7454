"""Have a rank, and each of its workers, report the memory that is really in use.

The kernel's figures cannot tell that from memory which malloc keeps after it was freed, and they
miss a small leak while it fills holes.
"""

import ctypes
import json
import os
import struct
import sys
import threading
import time
import tracemalloc
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from feedbench.measure.rank.descendants import call_in_each
from feedbench.model.frames import LIBRARY, LiveByLine
from feedbench.system import procfs
from feedbench.system.logs import tolerate

_REPORT = struct.Struct("2q")
_KEPT_EVERY_S = 0.5
_FRAMES = 6
_PLACES = 12
_IMPORTS_S = 0.2  # Tracing starts this long after the last import, which would swamp it.
_MALLINFO = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost".split()


class _MallInfo(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in _MALLINFO]


def report_use(scratch: str) -> None:
    """Keep writing malloc's figures to `scratch`. It does nothing before glibc 2.33."""
    call_in_each(_start_reporting_use, scratch)
    _start_reporting_use(scratch)


def _start_reporting_use(scratch: str) -> None:
    def figures(info: _MallInfo) -> bytes:
        return _REPORT.pack(info.uordblks + info.hblkhd, sys.getallocatedblocks())

    _report_malloc(Path(scratch, "heap"), figures, 0.004)


def _report_malloc(folder: Path, figures: Callable[[_MallInfo], bytes], pause_s: float) -> None:
    if mallinfo := getattr(ctypes.PyDLL(None), "mallinfo2", None):
        mallinfo.restype = _MallInfo
        _keep_writing(folder, lambda file: os.pwrite(file, figures(mallinfo()), 0), pause_s)


def read_use(scratch: str, pid: int) -> tuple[int, int] | None:
    """Return the bytes that malloc has handed out in a process, and Python's count of blocks."""
    data = procfs.read(f"{scratch}/heap/{pid}") or b""
    return _REPORT.unpack(data) if len(data) == _REPORT.size else None


def report_kept(scratch: str) -> None:
    """Keep writing the freed bytes that malloc holds on to, seldom enough for a timed launch."""
    call_in_each(_start_reporting_kept, scratch)
    _start_reporting_kept(scratch)


def _start_reporting_kept(scratch: str) -> None:
    _report_malloc(Path(scratch, "kept"), lambda info: b"%20d" % info.fordblks, _KEPT_EVERY_S)


def read_kept(scratch: str, processes: int) -> int:
    """Return the total of the processes that reported last. Earlier epochs' workers are gone."""
    files = sorted(Path(scratch).glob("kept/*"), key=os.path.getmtime, reverse=True)
    return sum(int(file.read_bytes() or 0) for file in files[:processes])


def report_lines(scratch: str) -> Callable[[], None]:
    """Have workers trace memory by line, and return the call that starts the rank's trace.

    The rank starts late because its imports would swamp every snapshot.
    """
    call_in_each(_start_reporting_lines, scratch)
    return lambda: _start_reporting_lines(scratch)


def _start_reporting_lines(scratch: str) -> None:
    def report(file: int) -> None:
        sizes: Counter[str] = Counter()
        counts: Counter[str] = Counter()
        for each in tracemalloc.take_snapshot().statistics("traceback"):
            own = [frame for frame in each.traceback if not LIBRARY.search(frame.filename)]
            frame = (own or each.traceback)[-1]
            if not any(frame.filename == __file__ for frame in each.traceback):
                sizes[str(frame)] += each.size
                counts[str(frame)] += each.count
        top = dict(sizes.most_common(_PLACES) + counts.most_common(_PLACES))
        os.write(file, json.dumps({at: (sizes[at], counts[at]) for at in top}).encode() + b"\n")

    def begin() -> None:
        modules = 0
        while modules < (modules := len(sys.modules)):
            time.sleep(_IMPORTS_S)
        tracemalloc.start(_FRAMES)

    tracemalloc.stop()  # A forked worker has its parent's traces.
    _keep_writing(Path(scratch, "lines"), report, 0.08, begin)


def read_lines(scratch: str) -> list[list[LiveByLine]]:
    """Return each process's tracemalloc snapshots, in order."""
    files = (file.read_text().split("\n")[:-1] for file in Path(scratch).glob("lines/*"))
    return [[json.loads(line) for line in each] for each in files]


def _keep_writing(
    folder: Path,
    report: Callable[[int], object],
    least_pause_s: float,
    begin: Callable[[], None] = lambda: None,
) -> None:
    """Call `report` in a loop, in a thread, with this process's file in `folder`."""

    def run(file: int) -> None:
        begin()
        with tolerate(OSError):
            while True:
                began = time.thread_time()
                report(file)
                time.sleep(max(least_pause_s, 3 * (time.thread_time() - began)))

    folder.mkdir(exist_ok=True)
    file = os.open(folder / str(os.getpid()), os.O_WRONLY | os.O_CREAT)
    threading.Thread(target=run, args=(file,), daemon=True, name="feedbench").start()
