"""Run with a folder that is full, nearly full, or filled while the ranks run."""

import argparse
import contextlib
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from tools.faults.trial import CACHED, Trial, Violation, home_with_photos

_ALL_KIB = 2**17


def run(_: argparse.Namespace) -> list[str]:
    with home_with_photos() as home:
        clean = home.clean_cache_digest()
        for place in ("temporaries", "cache", "out"):
            for free_kib in (0, 16, 64, _ALL_KIB):
                state = "filled" if free_kib == _ALL_KIB else f"with {free_kib} KiB free"
                with home.trial(title := f"{place} {state}") as trial:
                    _run_on_small_disk(trial, title, getattr(trial, place), free_kib, clean)
    return home.violations


def _run_on_small_disk(trial: Trial, title: str, folder: Path, free_kib: int, clean: str) -> None:
    with _small_disk(folder, free_kib) as fill:
        command = trial.start(CACHED)
        while free_kib == _ALL_KIB and command.poll() is None:
            if any(trial.temporaries.glob("*/*/deliveries0")):
                fill()
                break
            time.sleep(0.01)
        ended = trial.finish(command)
        said = [line for line in trial.output().splitlines() if "space" in line or "spare" in line]
        print(f"{title}: {ended} {said[-1:]}", flush=True)
        if ended != "0 ok" and not said:
            raise Violation(f"it did not name the cause: {trial.output()}")
        (folder / "filler").unlink(missing_ok=True)
        trial.require_nothing_left()
        trial.require_next_run(clean)


@contextlib.contextmanager
def _small_disk(folder: Path, free_kib: int) -> Iterator[Callable[[], None]]:
    """Yields a function that fills it. It has room again afterwards."""

    def fill(spare_kib: int = 0) -> None:
        with contextlib.suppress(OSError), (folder / "filler").open("ab", buffering=0) as file:
            while shutil.disk_usage(folder).free > spare_kib * 1024:
                file.write(bytes(4096))

    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128m", "tmpfs", folder], check=True)
    try:
        fill(free_kib)
        yield fill
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
