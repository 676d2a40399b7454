"""Capacity on single JPEGs: from disk, from a real S3 server 30 ms away, and under `--storage`.

The server and its proxy get half of the cores and the reader the other half, since a real store
takes none of a training host's.
"""

import os
import shutil
import statistics
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import feedbench
from feedbench.analysis.stats import intervals
from feedbench.pipelines.staging import default_data
from feedbench.report.numbers import with_interval
from tools import object_store
from tools.calibration.common import FEEDBENCH, Options, Rows, Unavailable, judged, succeeded

COLUMNS = ("Reader", "Disk, samples/s", "S3", "S3 over disk", "Emulated over S3")
_READERS = ("tfdata:cache=none", "torch:persistent=true", "paddle:mode=multiprocess")
_TARGETS = ("fast", *_READERS, *(f"{each},in_flight=64" for each in _READERS))
_EMULATED = "latency=30ms,bandwidth=1GB/s"  # The proxy delays a request, and does not throttle it.
_USUAL_WORK = "--batch-size=16", "--steps=100"
_ROUNDS = 3


def rows(options: Options) -> Rows:
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2 or not shutil.which("weed"):
        raise Unavailable("it needs two cores, and SeaweedFS's `weed` on PATH")
    photos = options.photos or Path(default_data("classify", lambda _: None))
    own, readers = cores[: len(cores) // 2], ",".join(map(str, cores[len(cores) // 2 :]))
    os.sched_setaffinity(0, own)
    try:
        with (
            tempfile.TemporaryDirectory() as folder,
            object_store.server(Path(folder)) as server,
            object_store.Proxy(server.port, delay_s=0.03) as proxy,
        ):
            places = {
                "disk": [f"--data={photos}"],
                "s3": [f"--data={server.upload(photos, 'photos')}"],
                "emulated": [f"--data={photos}", f"--storage={_EMULATED}"],
            }
            variables = os.environ | object_store.variables(proxy.port)
            for target in (each for each in _TARGETS if options.wants([each])):
                rates = defaultdict(list)
                for place in [*places] * _ROUNDS:
                    words: tuple[str, ...] = ("taskset", "-c", readers, *FEEDBENCH, "run", target)
                    words += tuple(places[place])
                    is_slow = target in _READERS and place != "disk"  # One request at a time.
                    words += ("--batch-size=2", "--steps=30") if is_slow else _USUAL_WORK
                    rates[place].append(_capacity(words, variables, Path(folder, "result.json")))
                yield _row(target, rates)
    finally:
        os.sched_setaffinity(0, cores)


def _capacity(words: tuple[str, ...], variables: dict[str, str], saved: Path) -> float:
    sizes = "--samples=200000", "--step-time=0", f"--json={saved}"
    subprocess.run([*words, *sizes], env=variables, capture_output=True)
    return succeeded(feedbench.Result.load(saved)).metrics.capacity_samples_per_s or 0


def _row(target: str, rates: dict[str, list[float]]) -> list[str]:
    kept = intervals.ratio(rates["s3"], rates["disk"])
    predicted = intervals.ratio(rates["emulated"], rates["s3"])
    assert kept and predicted
    return [
        f"`{target}`",
        *(f"{statistics.geometric_mean(rates[place]):,.0f}" for place in ("disk", "s3")),
        judged(with_interval(kept, decimals=2), target != "fast" or kept.value >= 0.8),
        judged(with_interval(predicted, decimals=2), abs(predicted.value - 1) <= 0.15),
    ]
