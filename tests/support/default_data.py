"""The workloads' generated data, which takes over a minute of CPU time at its full size."""

import importlib
from functools import partial

from feedbench.datasets import cache
from feedbench.pipelines.catalog import WORKLOADS


def cache_a_little_of_each():
    """Commands with no `--data` then find this, and generate nothing."""
    for name, workload in WORKLOADS.items():
        generator = importlib.import_module(f"feedbench.datasets.generators.{workload.generator}")
        count = min(16, generator.COUNT // 16)
        cache.generated(f"{name}-v{workload.version}", partial(generator.generate, count=count))
