"""What the memory sampler costs on a tree of 100 processes, and how soon it sees copy-on-write."""

import statistics
import time
from pathlib import Path

import feedbench
from feedbench.experiment.launches import measure
from feedbench.measure.launcher import Launcher
from feedbench.measure.resolve import resolve
from feedbench.model.progress import Progress
from feedbench.system import procfs
from tools.calibration.common import LOADERS, MIB, Options, Rows, judged, succeeded, supervisor_of

COLUMNS = ("What", "Figure")
_PROCESSES, _FEW = 100, 10
_SHARED_MIB = 256
_LIMIT_MIB = 1024
_TRIALS = 3


def rows(_: Options) -> Rows:
    shares = {count: _share(count) for count in (_FEW, _PROCESSES)}
    for count, share in shares.items():
        yield f"The sampler, with {count} processes", judged(f"{share:.1%} of a core", share < 0.02)
    yield f"{_PROCESSES} processes over {_FEW}", f"{shares[_PROCESSES] / shares[_FEW]:.1f} times"
    peaks = [_peak_over_limit() for _ in range(_TRIALS)]
    yield (
        f"The peak over `--memory-limit`, as {_PROCESSES} processes copy on write",
        f"{statistics.median(peaks):.2f} ({min(peaks):.2f} to {max(peaks):.2f})",
    )


def _share(processes: int) -> float:
    """The CPU time of the supervisor's other threads, from the first batch to the last."""
    target = f"{LOADERS}:sharing:processes={processes},mib={_SHARED_MIB}"
    scenario = resolve(target, {"steps": 1500, "step_time": 0.01})
    marks: list[tuple[float, float]] = []
    found: list[int] = []

    def follow(progress: Progress) -> None:
        if progress.done and not found and (supervisor := supervisor_of()):
            found.append(supervisor.pid)
        for pid in found:
            threads = [
                each for each in Path(f"/proc/{pid}/task").iterdir() if each.name != str(pid)
            ]
            stats = [procfs.read(f"{each}/schedstat") for each in threads]
            if spent_ns := sum(int(each.split()[0]) for each in stats if each):
                marks.append((time.monotonic(), spent_ns / 1e9))

    with Launcher() as launcher:
        result = succeeded(measure(launcher, scenario, follow))
    assert max(result.series.memory.processes) >= processes
    return (marks[-1][1] - marks[0][1]) / (marks[-1][0] - marks[0][0])


def _peak_over_limit() -> float:
    target = f"{LOADERS}:sharing:processes={_PROCESSES},mib={_SHARED_MIB},writes_after_s=5"
    result = feedbench.run(target, epochs=1, step_time=0.01, memory_limit=f"{_LIMIT_MIB}MiB")
    assert result.findings[0].code == "out-of-memory"
    return (result.metrics.peak_memory_bytes or 0) / (_LIMIT_MIB * MIB)
