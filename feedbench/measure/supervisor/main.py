"""The supervisor process: reads a LaunchSpec, writes progress and the outcome, and cleans up."""

import contextlib
import os
import select
import signal
import sys
import time
from pathlib import Path
from typing import Any

from feedbench.measure.protocol import GO, PAUSE, PRELOADED, read_pickle, write_pickle
from feedbench.measure.spec import LaunchSpec
from feedbench.measure.supervisor.failure import RunFailed
from feedbench.measure.supervisor.session import Session
from feedbench.model.credentials import remember
from feedbench.model.errors import UsageError
from feedbench.model.findings import INTERRUPTED
from feedbench.model.progress import Progress
from feedbench.model.result import Result
from feedbench.system import procfs, scratch

_PROGRESS_EVERY_S = 0.25


class _Command:
    """The process that started this one. The run lasts only as long as it listens."""

    def __init__(self) -> None:
        self._pid, self._its_child = os.getppid(), os.getpid()
        self._signalled = False
        self._told_at = 0.0
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, self._note_signal)

    def is_dead(self) -> bool:
        if self._its_child == os.getpid():
            return os.getppid() != self._pid
        # This process has forked: the command's child is now the holder of its writes.
        holder = procfs.status(self._its_child)
        return bool(holder and holder.parent != self._pid)

    def next_request(self) -> Any:
        """Wait for its next message. Return `None` once it has finished the launch, or gone."""
        while not select.select([sys.stdin], [], [], 0.2)[0]:
            if self._signalled or self.is_dead():
                return None
        return read_pickle(sys.stdin.buffer)

    def await_go(self) -> None:
        write_pickle(sys.stdout, PRELOADED)
        if self.next_request() != GO:
            raise RunFailed.of(INTERRUPTED)

    def on_progress(self, progress: Progress) -> None:
        closed = select.select([sys.stdin], [], [], 0)[0]
        if closed or self._signalled or self.is_dead():
            raise RunFailed.of(INTERRUPTED)
        if time.monotonic() > self._told_at + _PROGRESS_EVERY_S:
            self._told_at = time.monotonic()
            if select.select([], [sys.stdout], [], 0)[1]:  # A suspended command must not stall us.
                write_pickle(sys.stdout, progress)

    def _note_signal(self, *_: object) -> None:
        self._signalled = True


def _supervise(spec: LaunchSpec, command: _Command) -> None:
    held = None
    if spec.held_in:
        from feedbench.measure.supervisor.held.launch import HeldLaunch  # Most launches need none.

        held = HeldLaunch(spec, Path(spec.held_in))
    procfs.adopt_orphans()
    with contextlib.closing(Session(spec, command.on_progress, held)) as session:
        outcome = session.measure(command.await_go if spec.preloads else lambda: None)
        if isinstance(outcome, Result) and outcome.status == "ok":
            write_pickle(sys.stdout, outcome)
            while request := command.next_request():
                answer = session.pause() if request == PAUSE else session.take_turn(request)
                write_pickle(sys.stdout, answer)
            session.stop()
            return
    write_pickle(sys.stdout, outcome)  # After closing, which kills a tree past its limit.


def main() -> None:
    command = _Command()
    sys.setswitchinterval(0.0005)  # The sampler's thread must not hold up a step.
    spec: LaunchSpec | None = read_pickle(sys.stdin.buffer)
    if not spec:
        return
    remember(spec.scenario)
    commands_folder = Path(spec.scratch).parent
    scratch.share(commands_folder)
    try:
        _supervise(spec, command)
    except (OSError, UsageError) as error:  # The host is full, or cannot hold back writes.
        write_pickle(sys.stdout, error)
    finally:
        if command.is_dead():
            scratch.remove(commands_folder)
            if spec.held_in:
                scratch.remove(Path(spec.held_in))
