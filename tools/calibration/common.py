"""What the parts share. Each has `COLUMNS`, and `rows(options)` yields its table."""

import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import psutil

import feedbench

Rows = Iterator[Sequence[str]]

FEEDBENCH = (sys.executable, "-m", "feedbench")
LOADERS = Path(__file__).with_name("loaders.py")
TORCH_LOADER = Path(__file__).with_name("torch_loader.py")
MIB = 2**20


class Options(NamedTuple):
    photos: Path | None
    trials: int
    rows: re.Pattern[str]
    pictures: Path | None = None
    keep: Path | None = None

    def wants(self, labels: Sequence[str]) -> bool:
        return bool(self.rows.search(" ".join(labels).replace("`", "")))

    @contextmanager
    def folder(self, name: str) -> Iterator[Path]:
        """Yield a folder to work in, which outlasts the part only under `--keep`."""
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(self.keep or scratch, name).resolve()
            folder.mkdir(parents=True, exist_ok=True)
            yield folder


class Unavailable(Exception):
    """This host or these options do not allow a part."""


class Spent(NamedTuple):
    """`peak_bytes` is the resident size of the command's largest process."""

    seconds: float
    peak_bytes: int


def judged(text: str, met: bool) -> str:
    return text if met else f"**{text}, missed**"


def succeeded(result: feedbench.Result) -> feedbench.Result:
    if result.status != "ok":
        sys.exit(f"{result.scenario.target} failed: {result.findings[0].message}")
    return result


def spent_on(*command: Any, **popen: Any) -> Spent:
    """From the kernel's own account, when the process is reaped."""
    # A fresh parent, since a child starts with its parent's high-water mark.
    words = [sys.executable, "-S", "-c", _ACCOUNTANT, *map(str, command)]
    started = time.perf_counter()
    done = subprocess.run(words, stdout=subprocess.PIPE, check=True, **popen)
    return Spent(time.perf_counter() - started, int(done.stdout) * 1024)


_ACCOUNTANT = """
import os, sys
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0), (os.POSIX_SPAWN_DUP2, 1, 2)]
pid = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, usage = os.wait4(pid, 0)
print(usage.ru_maxrss)
sys.exit(bool(status))
"""


@contextmanager
def chromium() -> Iterator[Any]:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


def supervisor_of(command: int | None = None) -> psutil.Process | None:
    for child in psutil.Process(command or os.getpid()).children():
        try:
            if "measure.supervisor" in " ".join(child.cmdline()):
                return child
        except psutil.Error:
            continue
    return None


def median_and_longest(seconds: Sequence[float]) -> str:
    return f"{statistics.median(seconds):.0f} and {max(seconds):.0f}"
