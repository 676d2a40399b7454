"""Kill one worker at a random moment of each of many runs. None of them may end "ok".

A kill after the last step harms no figure, so it is not counted, and that trial is made again.
"""

import argparse
import contextlib
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from subprocess import Popen

import psutil

import feedbench
from feedbench.datasets.generators import photos
from tools.calibration.common import supervisor_of
from tools.faults import Trial

# Its buffer outlasts a run, so no step need ever wait for a worker that has died.
_BUFFERED = """
import multiprocessing, numpy as np

def work(queue):
    while True:
        queue.put(np.zeros(4))

def build(method):
    context = multiprocessing.get_context(method)
    queues = [context.Queue(5000) for _ in range(2)]
    for queue in queues:
        context.Process(target=work, args=(queue,), daemon=True).start()
    while True:
        yield queues[0].get()
"""
_READER = "--data=photos", "--batch-size=4", "--step-time=0.02"
_RUNS = [
    *((name, *_READER) for name in ("torch", "paddle", "paddle:mode=dataloader")),
    *(
        (f"buffered.py:build:method={how}", "--step-time=0.02")
        for how in ("fork", "spawn", "forkserver")
    ),
]
_HELPERS = ("resource_tracker", "torch_shm_manager")
_LAST_STEP = "the last step is taken"


def _workers(command: Popen[bytes]) -> list[psutil.Process]:
    with contextlib.suppress(psutil.Error):
        if supervisor := supervisor_of(command.pid):
            kin = [each for rank in supervisor.children() for each in rank.children(recursive=True)]
            lines = {each: " ".join(each.cmdline()) for each in kin if not each.children()}
            return [
                each
                for each, line in lines.items()
                if "python" in line
                and not any(name in line for name in _HELPERS)
                and ("forkserver" not in line or each.parent() in kin)
            ]
    return []


def _attempt(
    home: Path, run: tuple[str, ...], delay_s: float | None, chance: random.Random
) -> tuple[str | None, float]:
    """Return how it ended, or `None` if no worker was hit in time, and how long it had workers."""
    trial = Trial(home)
    command = trial.start(*run, "--steps=16", "--timeout=5", "--verbose")
    while command.poll() is None and not _workers(command):
        time.sleep(0.01)
    began, struck = time.monotonic(), False
    while command.poll() is None and not struck and _LAST_STEP not in trial.output():
        if (
            delay_s is not None
            and time.monotonic() > began + delay_s
            and (found := _workers(command))
        ):
            with contextlib.suppress(psutil.Error):
                chance.choice(found).send_signal(signal.SIGKILL)
                struck = _LAST_STEP not in trial.output()
        time.sleep(0.01)
    lasted_s = time.monotonic() - began
    command.wait()
    trial.require_no_process()
    result = feedbench.Result.load(trial.out / "run")
    ended = "ok" if result.status == "ok" else result.findings[0].code
    return ended if struck else None, lasted_s


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.worker_kills", description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    chance, endings = random.Random(args.seed), Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        (home / "buffered.py").write_text(_BUFFERED)
        (home / "photos").mkdir()
        photos.generate(home / "photos", 128)
        lengths_s = {run: _attempt(home, run, None, chance)[1] for run in _RUNS}
        while endings.total() < args.runs:
            run = _RUNS[endings.total() % len(_RUNS)]
            delay_s = chance.uniform(0, lengths_s[run])
            if ended := _attempt(home, run, delay_s, chance)[0]:
                endings[ended] += 1
                if ended != "worker-died":
                    print(f"{ended}: {run[0]}, after {delay_s:.2f} s", flush=True)
    print(dict(endings))
    sys.exit("ok" in endings)


if __name__ == "__main__":
    main()
