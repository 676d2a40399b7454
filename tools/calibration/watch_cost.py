"""How much `feedbench watch` slows a job that keeps every core busy.

A host's speed can drift by far more than the cost, so one job is compared with itself: watch is
paused and resumed in short, randomly ordered turns, and the job's work is counted in each. Watch
does its overdue work when it resumes, so the turns, if anything, overstate the cost. Its own CPU
time, taken first in an undisturbed stretch, gives a second figure that drift barely moves.
"""

import mmap
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from feedbench.analysis.stats.student import critical_value
from feedbench.system import procfs
from tools.calibration.common import FEEDBENCH, Options, Rows, judged

COLUMNS = ("Job", "watch's share of one core", "CPU time to start, s", "The job's slowdown")

# Each worker holds memory, counts its work in a shared file, and prints ten steps a second.
JOB = """
import mmap, os, sys, time
path, workers, mib = sys.argv[1], *map(int, sys.argv[2:])
with open(path, "r+b") as file:
    counts = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
seat = next((seat for seat in range(1, workers) if not os.fork()), 0)
held, printed = b"x" * (mib << 20), 0
while not counts[workers]:
    sum(range(5000))
    counts[seat] += 1
    if not seat and time.monotonic() > printed + 0.1:
        printed = time.monotonic()
        print("step took 0.1 s", flush=True)
"""
SETTLE_S, STRETCH_S, TURN_S, PAIRS_A_TRIAL = 20, 25, 0.125, 13


def rows(options: Options) -> Rows:
    cores = len(os.sched_getaffinity(0))
    jobs = {
        "a worker for each core": (cores, 500, []),
        "with `--step-pattern`": (cores, 500, ["--step-pattern", r"took (\S+)"]),
        "64 small workers": (64, 16, []),
    }
    for name, (workers, mib, flags) in jobs.items():
        if options.wants([name]):
            yield name, *watched(workers, mib, flags, PAIRS_A_TRIAL * options.trials)


def rate(counts: memoryview, seconds: float) -> float:
    before, started = sum(counts), time.monotonic()
    time.sleep(seconds)
    return (sum(counts) - before) / (time.monotonic() - started)


def cpu_s(pids: list[int]) -> float:
    return sum(procfs.cpu_seconds(pid) or 0 for pid in pids)


def measure(watch: subprocess.Popen[bytes], counts: memoryview, pairs: int) -> list[str]:
    time.sleep(SETTLE_S)
    helpers = [each.pid for each in psutil.Process(watch.pid).children() if "-I" in each.cmdline()]
    own = [watch.pid, *helpers]
    before = cpu_s(own)
    time.sleep(STRETCH_S)
    share = (cpu_s(own) - before) / STRETCH_S
    rng, losses = random.Random(0), []
    for _ in range(pairs):
        rates = {}
        for number in rng.sample([signal.SIGSTOP, signal.SIGCONT], 2):
            watch.send_signal(number)
            rates[number] = rate(counts, TURN_S)
        losses.append(1 - rates[signal.SIGCONT] / statistics.mean(rates.values()))
    # Each loss is against the pair's mean, so it is half the difference between the two.
    slowdown = 2 * statistics.mean(losses)
    margin = 2 * critical_value(pairs - 1, 0.025) * statistics.stdev(losses) / pairs**0.5
    low, high = slowdown - margin, slowdown + margin
    figure = judged(f"{slowdown:.1%} ({low:.1%} to {high:.1%})", high < 0.02)
    return [f"{share:.1%}", f"{before - share * SETTLE_S:.2f}", figure]


def watched(workers: int, mib: int, flags: list[str], pairs: int) -> list[str]:
    with tempfile.TemporaryDirectory() as folder, Path(folder, "counts").open("w+b") as file:
        file.truncate(8 * (workers + 1))
        counts = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
        words = [*FEEDBENCH, "watch", "--json", f"{folder}/watch.json", *flags]
        words += ["--", sys.executable, "-c", JOB, file.name, str(workers), str(mib)]
        with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as watch:
            try:
                return measure(watch, counts, pairs)
            finally:
                counts[workers] = 1
                watch.send_signal(signal.SIGCONT)
