"""Kill feedbench or the script that it measures at random moments, while the script saves.

Afterwards every file of the user's must have its bytes, its name and its times, and no other exist.
"""

import argparse
import contextlib
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from tools.calibration.common import FEEDBENCH, supervisor_of
from tools.faults.trial import GRACE_S, kill

_SCRIPT = """
import os, subprocess, threading, time, torch

def save():
    while True:
        torch.save(torch.zeros(10**6), "out/best.pt")
        os.replace("out/best.pt", "../elsewhere/last.pt")
        print("saved", file=open("linked/log.csv", "a"))
        subprocess.run("rm -rf runs; mkdir -p runs/new; touch train.lock", shell=True)

threading.Thread(target=save).start()
for batch in torch.utils.data.DataLoader(range(10**6), 8, shuffle=True, num_workers=2):
    time.sleep(0.02)
"""
_FILES = "project/out/best.pt project/runs/1/best.pt elsewhere/last.pt elsewhere/log.csv".split()
_VICTIMS = ("command", "holder", "supervisor", "script", "everything")
_LONGEST_S = 8.0


def run(args: argparse.Namespace) -> list[str]:
    chance, outcomes = random.Random(args.seed), Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        for name in _FILES:
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text("three weeks of training")
        (home / "project/train.py").write_text(_SCRIPT)
        (home / "project/linked").symlink_to("../elsewhere")
        before = _state(home)
        while outcomes.total() < args.runs:
            victim = _VICTIMS[outcomes.total() % len(_VICTIMS)]
            if outcome := _kill(home / "project", victim, chance.uniform(0.3, _LONGEST_S)):
                outcomes[f"{victim}: {outcome if _state(home) == before else 'CHANGED'}"] += 1
    print(*(f"{count} x {outcome}" for outcome, count in sorted(outcomes.items())), sep="\n")
    return [outcome for outcome in outcomes.elements() if not outcome.endswith("unchanged")]


def _kill(project: Path, victim: str, delay_s: float) -> str | None:
    """Return how the run ended, or `None` if there was no such process to kill at that moment."""
    words = [*FEEDBENCH, "profile", "--", sys.executable, "train.py"]
    with subprocess.Popen(
        words, cwd=project, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as started:
        time.sleep(delay_s)
        everything = [command := psutil.Process(started.pid), *command.children(recursive=True)]
        chosen = {"command": [command], "everything": everything}
        with contextlib.suppress(psutil.Error, IndexError):
            if holder := supervisor_of(started.pid):
                chosen["holder"] = [holder]
                chosen["supervisor"] = holder.children()[:1]
                chosen["script"] = chosen["supervisor"][0].children()[:1]
        kill(chosen.get(victim, ()))
    left = psutil.wait_procs(everything[1:], GRACE_S)[1]
    if any(each.status() != psutil.STATUS_ZOMBIE for each in left):
        return "PROCESSES LEFT"
    return "unchanged" if chosen.get(victim) else None


def _state(home: Path) -> dict[Path, object]:
    return {
        path: (path.is_file() and path.read_bytes(), status.st_mtime_ns, status.st_ctime_ns)
        for path in (home, *home.rglob("*"))
        if (status := os.lstat(path))
    }
