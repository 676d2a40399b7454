"""Kill or interrupt one of a run's processes at a random moment."""

import argparse
import contextlib
import os
import random
import signal
import subprocess
import time
from collections import Counter

import psutil

from tools.calibration.common import supervisor_of
from tools.faults.trial import CACHED, Home, home_with_photos

_SPAWNING = """
import multiprocessing, numpy as np

def sample(index):
    return np.full(4096, index)

def build(data, batch_size):
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        for _ in range(200):
            yield {"x": np.stack(pool.map(sample, range(batch_size)))}
"""
_TARGETS = ("torch", "paddle", "paddle:mode=dataloader", "tfdata", CACHED, "spawning.py:build")
_WITH_WORKERS = ("torch", "paddle", "paddle:mode=dataloader", "spawning.py:build")
_FAULTS = ("supervisor", "rank", "worker", "Ctrl-C", "command", "command and supervisor")


def run(args: argparse.Namespace) -> list[str]:
    with home_with_photos(spawning=_SPAWNING) as home:
        _kill_at_random(home, args.runs, random.Random(args.seed))
    return home.violations


def _kill_at_random(home: Home, runs: int, chance: random.Random) -> None:
    clean, lengths_s = home.clean_cache_digest(), {}
    for target in _TARGETS:
        with home.trial(f"{target} undisturbed") as trial:
            started = time.monotonic()
            trial.run_undisturbed(target)
            lengths_s[target] = time.monotonic() - started
    if home.violations:
        return
    endings = {fault: Counter[str]() for fault in _FAULTS}
    done = 0
    while done < runs:
        fault = _FAULTS[done % len(_FAULTS)]
        target = chance.choice(_WITH_WORKERS if fault == "worker" else _TARGETS)
        delay_s, done = chance.uniform(0.05, lengths_s[target]), done + 1
        with home.trial(f"{fault}, {delay_s:.2f} s into {target}") as trial:
            command = trial.start(target)
            time.sleep(delay_s)
            struck = _strike(fault, command, chance)
            ended = trial.finish(command)
            if struck:
                endings[fault][ended] += 1
            else:
                done -= 1
            if struck and ended == "0 ok":
                print(f"unharmed: {fault}, {delay_s:.1f} of {lengths_s[target]:.1f} s, {target}")
            if "command" in fault:
                trial.require_no_process()
            else:
                trial.require_nothing_left()
            trial.require_next_run(clean)
    for fault, counts in endings.items():
        print(f"{fault}: {dict(counts)}", flush=True)


def _strike(fault: str, command: subprocess.Popen[bytes], chance: random.Random) -> bool:
    """At once, or as soon as there is such a process. `False` if the run ends first."""
    while command.poll() is None:
        with contextlib.suppress(psutil.Error):
            if fault == "Ctrl-C":
                os.killpg(command.pid, signal.SIGINT)
                return True
            if victims := _victims(fault, command.pid, chance):
                for victim in victims:
                    victim.kill()
                return True
        time.sleep(0.01)
    return False


def _victims(fault: str, command: int, chance: random.Random) -> list[psutil.Process]:
    if fault == "command":
        return [psutil.Process(command)]
    if not (supervisor := supervisor_of(command)):
        return []
    if fault == "command and supervisor":
        return [psutil.Process(command), supervisor]
    if fault == "supervisor":
        return [supervisor]
    ranks = supervisor.children()
    workers = [each for rank in ranks for each in rank.children()]
    workers = [each for each in workers if "resource_tracker" not in " ".join(each.cmdline())]
    kin = ranks if fault == "rank" else workers
    choices = [each for each in kin if each.status() != psutil.STATUS_ZOMBIE]
    return [chance.choice(choices)] if choices else []
