"""The failures of docs/known-failures.md, each beside its fix.

They run only with FEEDBENCH_GRID=failures or full, since a bare `asv run` has no time to spare.
"""

from feedbench.history import env_vars, suite

_PARSER = "examples/native_parser.py:build"


class CacheGrowth(suite.Suite):
    version = "1"
    params = (
        [
            "tfdata:cache_at=after,shuffle=64",
            "tfdata:cache_at=after,shuffle=8",
            "tfdata:cache=none,shuffle=64",
        ],
        [1],
    )
    track_relative_cpu = None

    def options(self, gpus: int) -> dict[str, object]:
        epochs = suite.fixed_epochs(gpus, batch_size=8, samples=256)
        return {"workload": "detect", "step_time": 0.02, **epochs}


class SortedBatches(suite.Suite):
    version = "1"
    params = (["torch:order=sorted", "torch:order=shuffled"], [1])
    track_relative_cpu = None

    def options(self, gpus: int) -> dict[str, object]:
        return {"workload": "speech", "step_time": 0.02, **suite.fixed_epochs(gpus, batch_size=16)}


class NativeLeak(suite.Suite):
    version = "1"
    params = ([f"{_PARSER}:features={each}" for each in ("1", "3", "12", "12,free=true")], [1])
    track_relative_cpu = None

    def options(self, gpus: int) -> dict[str, object]:
        return {"step_time": 0.005, **suite.fixed_epochs(gpus, batch_size=16, samples=2048)}


class SingleReader(suite.Suite):
    version = "1"
    params = (["paddle:mode=single", "paddle:mode=multiprocess"], [1, 4])
    track_relative_cpu = None

    def options(self, gpus: int) -> dict[str, object]:
        epochs = suite.fixed_epochs(gpus, batch_size=1)
        return {"workload": "segment", "feed": "shared", "step_time": 0.036, **epochs}


if not env_vars.chosen_grid():
    # Deleted, not skipped: asv would still start a process for each case, metric and round.
    del CacheGrowth, SortedBatches, NativeLeak, SingleReader
