"""The error of `step_s`, when the loader sets a known pace and when the device does."""

import itertools
import time

import feedbench
from tools.calibration import loaders
from tools.calibration.common import LOADERS, Options, Rows, judged, succeeded

GPUS = (1, 4, 8)
PACES_S = (0.002, 0.005, 0.02, 0.1, 0.5)
COLUMNS = ("Set by", "True step, ms", *(f"Error at {gpus}, ms" for gpus in GPUS))


def rows(_: Options) -> Rows:
    for pace_s in PACES_S:
        truth_s = bare_pace(pace_s)
        yield "loader", f"{truth_s * 1000:.2f}", *_errors(truth_s, pace_s, pace_s / 2)
    for pace_s in PACES_S:
        yield "device", f"{pace_s * 1000:.2f}", *_errors(pace_s, pace_s / 10, pace_s)


def bare_pace(pace_s: float) -> float:
    """A sleep always overruns, so the truth is what a bare loop gets."""
    count, started = max(4, round(1 / pace_s)), time.perf_counter()
    for _ in itertools.islice(loaders.paced(pace_s), count):
        pass
    return (time.perf_counter() - started) / count


def _errors(truth_s: float, loader_s: float, device_s: float) -> list[str]:
    cells = []
    for gpus in GPUS:
        result = feedbench.run(
            f"{LOADERS}:paced:seconds={loader_s}",
            gpus=gpus,
            step_time=device_s,
            steps=max(8, round(1 / truth_s)),
        )
        error_s = (succeeded(result).metrics.step_s or 0) - truth_s
        cells.append(judged(f"{error_s * 1000:+.2f}", abs(error_s) <= max(0.02 * truth_s, 0.0002)))
    return cells
