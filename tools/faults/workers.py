"""Kill one worker at a random moment of each of many runs. None of them may end "ok".

A kill after the last step harms no figure, so it is not counted, and that trial is made again.
"""

import argparse
import contextlib
import random
import signal
import time
from collections import Counter
from subprocess import Popen

import psutil

import feedbench
from tools.calibration.common import supervisor_of
from tools.faults.trial import Trial, Violation, home_with_photos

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
    trial: Trial, words: tuple[str, ...], delay_s: float | None, chance: random.Random
) -> tuple[str | None, float]:
    """Return how it ended, or `None` if no worker was hit in time, and how long it had workers."""
    command = trial.start(*words, "--steps=16", "--timeout=5", "--verbose")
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
    command.wait()  # Not `finish`, since --verbose logs tracebacks on purpose.
    trial.require_no_process()
    result = feedbench.Result.load(trial.out / "run")
    ended = "ok" if result.status == "ok" else result.findings[0].code
    return ended if struck else None, lasted_s


def run(args: argparse.Namespace) -> list[str]:
    chance, endings = random.Random(args.seed), Counter[str]()
    with home_with_photos(buffered=_BUFFERED) as home:
        lengths_s = {}
        for words in _RUNS:
            with home.trial(f"{words[0]} undisturbed") as trial:
                lengths_s[words] = _attempt(trial, words, None, chance)[1]
        if home.violations:
            return home.violations
        while (done := endings.total() + len(home.violations)) < args.runs:
            words = _RUNS[done % len(_RUNS)]
            delay_s = chance.uniform(0, lengths_s[words])
            with home.trial(title := f"{words[0]}, after {delay_s:.2f} s") as trial:
                ended = _attempt(trial, words, delay_s, chance)[0]
                if ended == "ok":
                    raise Violation("it did not notice the kill")
                if ended:
                    endings[ended] += 1
                    if ended != "worker-died":
                        print(f"{ended}: {title}", flush=True)
    print(dict(endings))
    return home.violations
