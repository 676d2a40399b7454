"""Each reader's capacity under feedbench, over its rate in a bare loop.

Usage: python tools/bare_loop.py [READER...]
"""

import importlib
import multiprocessing
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import feedbench
from feedbench.measure.loader import Loader
from feedbench.measure.protocol import Assignment
from feedbench.options import resolve
from feedbench.pipelines.catalog import REFERENCE_READERS
from feedbench.staging import StagedData, default_data

PAIRS = 3
OPTIONS: dict[str, Any] = {"workload": "classify", "samples": 1024, "batch_size": 32, "workers": 2}


def bare_rate(reader: str) -> float:
    """Of the second epoch, which is the one that feedbench drains."""
    scenario = resolve(reader, OPTIONS)
    with tempfile.TemporaryDirectory() as scratch:
        arguments = OPTIONS | scenario.settings | {"data": f"{scratch}/index", "seed": 0}
        staged = StagedData(scenario, default_data("classify", print), Path(scratch))
        staged.lay_out(scenario, arguments, 0, print)
        job = Assignment(scenario.module, "build", arguments, {}, 0, 1, 1, None, "id", scratch)
        loader = Loader(importlib.import_module(scenario.module).build, job)
        for epoch in range(2):
            started = time.perf_counter()
            samples = sum(len(batch["id"]) for batch in loader.epoch(epoch))
        return samples / (time.perf_counter() - started)


def main() -> None:
    for reader in sys.argv[1:] or REFERENCE_READERS:
        ratios = []
        for _ in range(PAIRS):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                bare = fresh.submit(bare_rate, reader).result()
            measured = feedbench.run(reader, epochs=3, step_time=0, **OPTIONS).metrics
            ratios.append((measured.capacity_samples_per_s or 0) / bare)
        print(f"{reader}: {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
