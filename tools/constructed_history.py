"""A git repository and asv results made from a seed, for the dashboard's tests and benchmark."""

import itertools
import json
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

# A typical level, and the noise of one launch.
TRACKS = {
    "track_step_time": (0.049, 0.001),
    "track_peak_memory": (400 * 2**20, 0.01),
    "track_seconds_per_sample": (0.0015, 0.06),
    "track_cpu_per_sample": (0.0027, 0.06),
    "track_first_batch": (0.14, 0.2),
}
START = 1_750_000_000
_COLUMNS = "result params version started_at stats_q_25 stats_q_75 stats_repeat samples".split()

# From a track's name, a reader and a GPU count to a multiple of the typical level.
# None is a failure, and NaN a skip.
Factor = Callable[[str, str, int], float | None]


class ConstructedHistory:
    def __init__(
        self,
        root: Path,
        subjects: Sequence[str],
        workloads: Sequence[str] = ("Classify",),
        readers: Sequence[str] = ("torch",),
        gpus: Sequence[int] = (1,),
        author: str = "A. Developer",
    ) -> None:
        self.root, self.results = root, root / "results"
        self.results.mkdir(parents=True)
        self._random = np.random.default_rng(0)
        self._clock = itertools.count(START * 1000, 60_000)
        self._cells = list(itertools.product(readers, gpus))
        self._params = [list(map(repr, readers)), list(map(repr, gpus))]
        self._names = [f"suite.{name}.{track}" for name in workloads for track in TRACKS]
        self.git("init", "--initial-branch=main")
        script = "".join(
            "commit refs/heads/main\n"
            f"committer {author} <a@b.example> {START + 9000 * at} +0000\n"
            f"data {len(subject.encode())}\n{subject}\n"
            for at, subject in enumerate(subjects)
        )
        self.git("fast-import", feed=script)
        self.commits = self.git("rev-list", "--reverse", "main").split()
        shared = {"params": self._params, "param_names": ["reader", "gpus"], "version": "1"}
        listed = {
            name: {"name": name, "unit": "bytes" if "memory" in name else "seconds", **shared}
            for name in self._names
        }
        _write(self.results / "benchmarks.json", {**listed, "version": 2})
        settings = {"version": 1, "project": "training", "repo": ".", "branches": ["HEAD"]}
        _write(root / "asv.conf.json", settings)

    def git(self, *words: str, feed: str = "") -> str:
        command = ["git", "-C", str(self.root), *words]
        done = subprocess.run(command, input=feed.encode(), capture_output=True, check=True)
        return done.stdout.decode()

    def measure(
        self,
        commit: int | str,
        factor: Factor = lambda *_: 1,
        launches: int = 5,
        machine: Mapping[str, str] = {},
        **requirements: str,
    ) -> Path:
        name = self.commits[commit] if isinstance(commit, int) else commit
        required = {"torch": "2.15.0", "device": "emulated"} | requirements
        described = {
            "machine": "bench",
            "cpu": "EPYC",
            "num_cpu": "2",
            "ram": str(2**34),
            **machine,
        }
        environment = "-".join(key + value for key, value in required.items())
        folder = self.results / described["machine"]
        folder.mkdir(exist_ok=True)
        _write(folder / "machine.json", {**described, "version": 1})
        content = {
            "version": 2,
            "commit_hash": name,
            "env_name": environment,
            "date": START * 1000,
            "params": described | required,
            "python": "3.11",
            "requirements": required,
            "env_vars": {},
            "result_columns": _COLUMNS,
            "results": {each: self._row(each, factor, launches) for each in self._names},
        }
        return _write(folder / f"{name[:8]}-{environment}.json", content)

    def _row(self, name: str, factor: Factor, launches: int) -> list[Any]:
        track = name.rpartition(".")[2]
        level, noise = TRACKS[track]
        factors = [factor(track, *cell) for cell in self._cells]
        drift = self._random.normal(0, noise / 3, (len(factors), 1))
        scatter = np.exp(drift + self._random.normal(0, noise, (len(factors), launches)))
        samples = level * np.array(factors, float)[:, None] * scatter
        low, medians, high = np.quantile(samples, [0.25, 0.5, 0.75], axis=1).tolist()
        statistics = (low, high, [launches] * len(factors), samples.tolist())
        return [
            [None if given is None else each for given, each in zip(factors, medians, strict=True)],
            self._params,
            "1",
            next(self._clock),
            *(
                [each if median > 0 else None for median, each in zip(medians, column, strict=True)]
                for column in statistics
            ),
        ]


def _write(path: Path, content: object) -> Path:
    path.write_text(json.dumps(content))
    return path
