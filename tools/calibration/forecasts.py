"""Forecasts of `run --host`, against runs that they did not see. It needs two cores."""

import json
import os
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from feedbench.model.units import duration, size
from tools.calibration.common import FEEDBENCH, Options, Rows, Unavailable, judged
from tools.calibration.tuning import LOADERS, photo_folder

COLUMNS = ("Forecast", "Workers", "Step: forecast, measured", "Peak: forecast, measured")
_RUNS = 3


class Case(NamedTuple):
    title: str
    loader: str
    step_s: float
    gpus: int = 1
    cores_seen: int = 2


_CASES = (
    Case("1 core to 2, decoding JPEGs", "torchvision_local", 0.005, cores_seen=1),
    Case("1 rank to 8, short of cores", "torchvision_local", 0.05, gpus=8),
    Case("1 rank to 8, reads that wait", "torch_remote", 0.25, gpus=8),
    Case("2 workers to 16, reads that wait", "waits", 0.02),
)


def rows(options: Options) -> Rows:
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        raise Unavailable("it needs two cores")
    with photo_folder(options) as data:
        for case in _CASES:
            given = [f"{LOADERS}:{case.loader}", f"--data={data}"]
            given += f"--step-time={case.step_s}", f"--gpus={case.gpus}"
            forecast = _run(cores[: case.cores_seen], *given, "--host=cores=2")["forecast"]
            then = f"--workers={forecast['workers']}"
            runs = [_run(cores, *given, then)["metrics"] for _ in range(_RUNS)]
            cells = []
            for metric, show in (("step_s", duration), ("peak_memory_bytes", size)):
                measured = statistics.median(each[metric] for each in runs)
                error = forecast[metric] / measured - 1
                text = f"{show(forecast[metric])}, {show(measured)} ({error:+.0%})"
                cells.append(judged(text, abs(error) <= 0.15))
            yield case.title, str(forecast["workers"]), *cells


def _run(cores: list[int], *words: str) -> Any:
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        command = ["taskset", "-c", ",".join(map(str, cores)), *FEEDBENCH, "run", *words]
        subprocess.run(
            [*command, "--steps=32", "--json", file.name], check=True, capture_output=True
        )
        return json.loads(Path(file.name).read_text())
