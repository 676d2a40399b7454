"""How often `check` and `asv continuous` fail a CPU-bound loader, at each true slowdown."""

import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from tools.calibration.common import FEEDBENCH, Options, Rows, judged

COLUMNS = ("Gate", "More work", "Failed it", "The rest", "Median and longest, s")
_WORK = 400
_LOADER = """
import numpy as np

def load(index):
    for _ in range({work}):
        sum(number * number % 7 for number in range(100))
    return {{"id": index, "image": np.zeros(256, np.float32)}}

def build(batch_size=16):
    for start in range(0, 16384, batch_size):
        yield [load(index) for index in range(start, start + batch_size)]
"""

Gate = Callable[[Path], str]


def rows(options: Options) -> Rows:
    # Each level's share of the trials. The aims are stated for the first two levels.
    gates: dict[str, tuple[Gate, tuple[float, ...]]] = {
        "check --max-slowdown 5%": (partial(_check, "--max-slowdown=5%"), (1, 1, 0.15, 0.15)),
        "asv continuous --factor 1.05": (_continuous, (0.25, 0.25, 0.25, 0.25)),
        "check": (partial(_check, "--max-slowdown=10%"), (0.15, 0.25, 0.15, 0.15)),
    }
    with ThreadPoolExecutor(options.lanes) as lanes:
        trials = {
            (name, percent): [
                lanes.submit(_trial, gate, percent)
                for _ in range(math.ceil(options.trials * share))
            ]
            for name, (gate, shares) in gates.items()
            for percent, share in zip((0, 10, 20, 30), shares, strict=True)
        }
        try:
            for (name, percent), futures in trials.items():
                yield _row(name, percent, [future.result() for future in futures])
        finally:
            lanes.shutdown(cancel_futures=True)


def _row(name: str, percent: int, trials: list[tuple[str, float]]) -> list[str]:
    outcomes, seconds = Counter(each for each, _ in trials), [each for _, each in trials]
    caught = outcomes.pop("regression", 0)
    met = caught >= 0.9 * len(trials) if percent else caught <= 0.05 * len(trials)
    return [
        f"`{name}`",
        f"{percent}%",
        judged(f"{caught} of {len(trials)}", met),
        ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common()),
        f"{statistics.median(seconds):.0f} and {max(seconds):.0f}",
    ]


def _trial(gate: Gate, percent: int) -> tuple[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "project")
        subprocess.run(["git", "init", "--quiet", root], check=True)
        author = "-c", "user.name=feedbench", "-c", "user.email=feedbench@example.com"
        for work in (_WORK, _WORK * (100 + percent) // 100):
            (root / "loader.py").write_text(_LOADER.format(work=work))
            for words in (["add", "."], [*author, "commit", "--allow-empty", "-m", "Change it"]):
                subprocess.run(["git", *words], cwd=root, check=True, capture_output=True)
        started = time.monotonic()
        return gate(root), time.monotonic() - started


def _check(limit: str, root: Path) -> str:
    words = "check", "loader.py:build", "--base=HEAD~", limit, "--json=/dev/stdout"
    done = subprocess.run([*FEEDBENCH, *words], cwd=root, capture_output=True)
    return json.loads(done.stdout)["outcome"]


def _continuous(root: Path) -> str:
    run = partial(subprocess.run, cwd=root, env=os.environ | {"HOME": str(root.parent)})
    run([*FEEDBENCH, "init", "loader.py:build"], check=True, capture_output=True)
    words = "continuous", "--factor=1.05", "HEAD~", "HEAD"
    done = run([sys.executable, "-m", "asv", *words], capture_output=True)
    return {0: "passed", 1: "regression"}.get(done.returncode, "failed")
