"""The supervisor process: reads a LaunchSpec, and writes progress and then the outcome."""

import os
import pickle
import select
import signal
import sys
import time
from pathlib import Path
from typing import Any

from feedbench.measure.launch import LaunchSpec
from feedbench.measure.supervisor import failure
from feedbench.measure.supervisor.session import Session
from feedbench.model.findings import INTERRUPTED
from feedbench.model.progress import Progress
from feedbench.system import procfs, scratch
from feedbench.system.logs import tolerate

_PROGRESS_EVERY_S = 0.25


class _Command:
    """The process that started this one. The run lasts only as long as it listens."""

    def __init__(self) -> None:
        self._pid = os.getppid()
        self._signalled = False
        self._told_at = 0.0
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, self._note_signal)

    def is_dead(self) -> bool:
        return os.getppid() != self._pid

    def tell(self, message: object) -> None:
        data = memoryview(pickle.dumps(message))
        with tolerate(BrokenPipeError):
            while data:
                data = data[os.write(sys.stdout.fileno(), data) :]

    def ask(self, answer: object) -> Any:
        """Answer its last request and wait for the next, which is `None` once it has gone."""
        self.tell(answer)
        while not select.select([sys.stdin], [], [], 0.2)[0]:
            if self._signalled or self.is_dead():
                return None
        return _request()

    def on_progress(self, progress: Progress) -> None:
        closed = select.select([sys.stdin], [], [], 0)[0]
        if closed or self._signalled or self.is_dead():
            raise failure.RunFailed.of(INTERRUPTED)
        if time.monotonic() > self._told_at + _PROGRESS_EVERY_S:
            self._told_at = time.monotonic()
            if select.select([], [sys.stdout], [], 0)[1]:  # A suspended command must not stall us.
                self.tell(progress)

    def _note_signal(self, *_: object) -> None:
        self._signalled = True


def _request() -> Any:
    try:
        return pickle.load(sys.stdin.buffer)
    except (EOFError, pickle.UnpicklingError):
        return None


def main() -> None:
    command = _Command()
    procfs.adopt_orphans()
    sys.setswitchinterval(0.0005)  # The sampler's thread must not hold up a step.
    spec: LaunchSpec | None = _request()
    if not spec:
        return
    commands_folder = Path(spec.scratch).parent
    scratch.share(commands_folder)
    try:
        command.tell(Session(spec, command.on_progress).run(command.ask))
    except OSError as error:  # No room, or no more processes or descriptors.
        command.tell(error)
    finally:
        if command.is_dead():
            scratch.remove(commands_folder)
