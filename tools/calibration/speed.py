"""How long a user waits."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tools.calibration.common import FEEDBENCH, TORCH_LOADER, Options, Rows, judged

COLUMNS = ("What", "Seconds", "Target")
_ROOT = Path(__file__).parents[2]


def rows(_: Options) -> Rows:
    yield _row("`feedbench --help`", [_seconds(*FEEDBENCH, "--help") for _ in range(9)], 0.3)
    with tempfile.TemporaryDirectory() as folder:
        fresh = os.environ | {"FEEDBENCH_CACHE": folder}
        first = [_seconds(*FEEDBENCH, "run", "torch", env=fresh)]
        yield _row("`feedbench run torch`, generating its data", first, 15)
        own = f"{TORCH_LOADER}:build", f"--data={next(Path(folder).glob('classify-v*[0-9]'))}"
        for name, words in {
            "`feedbench run torch`": ["torch"],
            "`run` of a DataLoader": own,
        }.items():
            yield _row(name, [_seconds(*FEEDBENCH, "run", *words, env=fresh) for _ in range(3)], 15)
    with tempfile.TemporaryDirectory() as folder:
        # In a clone, so that the checkout's own history gains no points.
        subprocess.run(["git", "clone", "--quiet", _ROOT, f"{folder}/clone"], check=True)
        fresh = os.environ | {"FEEDBENCH_CACHE": f"{folder}/cache"}
        installed = f"VENV={Path(FEEDBENCH[0]).parents[1]}", "--assume-old=setup"
        bench = _seconds("make", "bench", *installed, cwd=f"{folder}/clone", env=fresh)
        yield _row("`make bench` after the install, generating its data", [bench], 180)


def _row(name: str, seconds: Sequence[float], target_s: float) -> list[str]:
    median = statistics.median(seconds)
    spread = f" ({min(seconds):.3g} to {max(seconds):.3g})" if len(seconds) > 1 else ""
    return [name, judged(f"{median:.3g}{spread}", median <= target_s), f"{target_s:g}"]


def _seconds(*command: Any, **popen: Any) -> float:
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, **popen)
    return time.perf_counter() - started
