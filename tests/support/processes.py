"""Run the command, and follow the processes that a test starts."""

import contextlib
import os
import sys
import time
from typing import NamedTuple

import psutil

FEEDBENCH = [sys.executable, "-m", "feedbench"]


class Outcome(NamedTuple):
    status: int
    output: str
    result: dict | None

    def finding(self, code):
        [found] = [each for each in self.result["findings"] if each["code"] == code]
        return found


def processes_marked(mark):
    """Those whose environment has `mark`, which all that a test starts inherit."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            found += [process] * (mark in process.environ().values() and process.pid != os.getpid())
    return found


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
