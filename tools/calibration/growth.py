"""How feedbench's own time and memory grow with the job."""

import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from tools.calibration.common import FEEDBENCH, LOADERS, MIB, Options, Rows, Spent, judged, spent_on
from tools.calibration.dashboard_scale import empty_history

COLUMNS = ("Job", "Sizes", "Time, s", "Ratio", "Largest process, MiB", "Ratio")
_FILES_A_CLASS = 1000


def rows(_: Options) -> Rows:
    yield _row("`run`, steps", _steps, 5_000, 50_000)
    yield _row("`run`, emulated GPUs", _gpus, 8, 64)
    yield _row("Indexing, files", _files, 100_000, 1_000_000)
    yield _row("`dashboard` of 200 series, commits", _commits, 100, 1000)


def _row(name: str, job: Callable[[int], Spent], small: int, large: int) -> list[str]:
    first, second = job(small), job(large)
    time, memory = (after / before for before, after in zip(first, second, strict=True))
    return [
        name,
        f"{small:,} and {large:,}",
        f"{first.seconds:.1f} and {second.seconds:.1f}",
        judged(f"{time:.1f}", time <= large / small),
        f"{first.peak_bytes / MIB:,.0f} and {second.peak_bytes / MIB:,.0f}",
        judged(f"{memory:.1f}", memory <= large / small),
    ]


def _run(*options: str) -> Spent:
    with tempfile.TemporaryDirectory() as folder:
        return spent_on(*FEEDBENCH, "run", f"{LOADERS}:paced", f"--json={folder}/r.json", *options)


def _steps(steps: int) -> Spent:
    return _run(f"--steps={steps}", "--step-time=0.0005")


def _gpus(gpus: int) -> Spent:
    return _run(f"--gpus={gpus}", "--steps=100", "--step-time=0.02")


def _files(files: int) -> Spent:
    """Links with ImageNet's names, opened as a training job would open them."""
    from feedbench.datasets.generators import photos

    with tempfile.TemporaryDirectory() as root:
        for number in range(files // _FILES_A_CLASS):
            folder = Path(root, f"n{number:08}")
            folder.mkdir()
            (first := folder / f"{folder.name}_0.JPEG").write_bytes(photos.photo(number % 4))
            for index in range(1, _FILES_A_CLASS):
                os.link(first, f"{folder}/{folder.name}_{index}.JPEG")
        opening = "import sys, feedbench; feedbench.FastLoader(sys.argv[1])"
        return min(spent_on(sys.executable, "-c", opening, root) for _ in range(3))


def _commits(commits: int) -> Spent:
    with tempfile.TemporaryDirectory() as root:
        history = empty_history(Path(root), commits)
        for commit in range(commits):
            history.measure(commit)
        return spent_on(*FEEDBENCH, "dashboard", cwd=root)
