"""How much `feedbench watch` slows a job that keeps every core busy.

    python tools/watch_cost.py [--step-pattern] [--workers N] [--mib N]

A host's speed can drift by far more than the cost, so one job is compared with itself: watch is
paused and resumed in short, randomly ordered turns, and the job's work is counted in each. Watch
does its overdue work when it resumes, so the turns, if anything, overstate the cost. Its own CPU
time, taken first in an undisturbed stretch, gives a second figure that drift barely moves.
"""

import argparse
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
from scipy.stats import t as student

from feedbench.system import procfs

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
SETTLE_S, STRETCH_S, TURN_S, PAIRS = 20, 25, 0.125, 260


def rate(counts: memoryview, seconds: float) -> float:
    before, started = sum(counts), time.monotonic()
    time.sleep(seconds)
    return (sum(counts) - before) / (time.monotonic() - started)


def cpu_s(pids: list[int]) -> float:
    return sum(procfs.cpu_seconds(pid) or 0 for pid in pids)


def measure(watch: subprocess.Popen[bytes], counts: memoryview) -> None:
    time.sleep(SETTLE_S)
    helpers = [each.pid for each in psutil.Process(watch.pid).children() if "-I" in each.cmdline()]
    own = [watch.pid, *helpers]
    before = cpu_s(own)
    time.sleep(STRETCH_S)
    share, cores = (cpu_s(own) - before) / STRETCH_S, len(os.sched_getaffinity(0))
    print(f"watch's CPU time: {share:.2%} of one core, {share / cores:.2%} of all {cores}")
    print(f"and once, to start: {before - share * SETTLE_S:.2f} s")
    rng, losses = random.Random(0), []
    for _ in range(PAIRS):
        rates = {}
        for number in rng.sample([signal.SIGSTOP, signal.SIGCONT], 2):
            watch.send_signal(number)
            rates[number] = rate(counts, TURN_S)
        losses.append(1 - rates[signal.SIGCONT] / statistics.mean(rates.values()))
    # Each loss is against the pair's mean, so it is half the difference between the two.
    slowdown = 2 * statistics.mean(losses)
    margin = 2 * student.ppf(0.975, PAIRS - 1) * statistics.stdev(losses) / PAIRS**0.5
    print(f"the job's slowdown: {slowdown:+.2%} (95% interval ±{margin:.2%}, {PAIRS} pairs)")
    low, high = slowdown - margin, slowdown + margin
    print(
        "under 2%:", "yes" if high < 0.02 else "no" if low > 0.02 else "unclear; use a quiet host"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--mib", type=int, default=500, help="held by each worker")
    parser.add_argument("--step-pattern", action="store_true", help="read the job's output too")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Path(folder, "counts").open("w+b") as file:
        file.truncate(8 * (given.workers + 1))
        counts = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
        words = [sys.executable, "-m", "feedbench", "watch", "--json", f"{folder}/watch.json"]
        words += ["--step-pattern", r"took (\S+)"] * given.step_pattern
        words += ["--", sys.executable, "-c", JOB, file.name, str(given.workers), str(given.mib)]
        with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as watch:
            try:
                measure(watch, counts)
            finally:
                counts[given.workers] = 1
                watch.send_signal(signal.SIGCONT)


if __name__ == "__main__":
    main()
