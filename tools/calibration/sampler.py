"""What the memory sampler costs on a tree of 100 processes, and how soon it sees copy-on-write."""

import statistics

import feedbench
from tools.calibration.common import LOADERS, MIB, Options, Rows, judged
from tools.calibration.cost import sampler_share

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
    target = f"{LOADERS}:sharing:processes={processes},mib={_SHARED_MIB}"
    return sampler_share(target, {"steps": 1500, "step_time": 0.01}, processes)


def _peak_over_limit() -> float:
    target = f"{LOADERS}:sharing:processes={_PROCESSES},mib={_SHARED_MIB},writes_after_s=5"
    result = feedbench.run(target, epochs=1, step_time=0.01, memory_limit=f"{_LIMIT_MIB}MiB")
    assert result.findings[0].code == "out-of-memory"
    return (result.metrics.peak_memory_bytes or 0) / (_LIMIT_MIB * MIB)
