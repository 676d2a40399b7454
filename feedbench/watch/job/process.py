"""Start a job, and stand between it and its caller without either one noticing."""

import os
import resource
import signal
import socket
import subprocess

from feedbench.model.errors import UsageError
from feedbench.system import procfs
from feedbench.system.logs import tolerate
from feedbench.watch.job import helpers
from feedbench.watch.job.tap import Tap

_SIGNALS = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
_STOPS = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_PYTHON_IGNORES = (signal.SIGPIPE, signal.SIGXFSZ)


class Job:
    """It stays in this process group, so it keeps the terminal and the shell's job control.

    Make it before any thread: from here on, signals are only taken by `wait`.
    """

    def __init__(self, command: list[str], step_pattern: str | None) -> None:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, statuses are lost.
        _fill_closed_streams()
        procfs.adopt_orphans()
        self.tap = Tap(step_pattern) if step_pattern else None
        self._channel, theirs = socket.socketpair()
        with theirs:
            self._witness = helpers.start(
                "witness.py", theirs.fileno(), stdout=subprocess.DEVNULL, pass_fds=[theirs.fileno()]
            )
        self.helpers = [self._witness.pid, *(self.tap.pids if self.tap else ())]
        self.signals: set[int] = set()
        self._early = signal.sigpending()
        try:
            self.pid = os.posix_spawnp(
                command[0],
                command,
                _environment(),
                file_actions=self.tap.redirections() if self.tap else (),
                setsigmask=mask,
                setsigdef=_PYTHON_IGNORES,
            )
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else "its name is empty"
            raise UsageError(f"cannot start the command {command[0]!r}: {cause}") from None
        # When the job closes a pipe, its other end must see that.
        with open(os.devnull, "r+b") as nothing:
            for descriptor in (0,) if self.tap else (0, 1):
                os.dup2(nothing.fileno(), descriptor)

    def wait(self) -> int:
        """Pass signals on until the job ends. The status is as in `subprocess`."""
        asked_to_stop, stopped = None, False
        while True:
            info = signal.sigwaitinfo(_SIGNALS)
            number = info.si_signo
            if number != signal.SIGCHLD and info.si_pid != os.getpid():
                self._pass_on(number, info.si_pid)
            if number in _STOPS or number == signal.SIGCONT:
                asked_to_stop = number if number in _STOPS else None
            try:
                for status in self._changes():
                    if os.WIFEXITED(status) or os.WIFSIGNALED(status):
                        # One sent to the group may have ended the job before its turn here.
                        self.signals |= signal.sigpending()
                        return os.waitstatus_to_exitcode(status)
                    stopped = os.WIFSTOPPED(status)
            except ChildProcessError:  # The memory limit ended the job, and reaped it.
                return -signal.SIGKILL
            # Only along with the job: one that is paused by its own pid is resumed that way too.
            if stopped and asked_to_stop:
                _take(asked_to_stop)
                asked_to_stop = None

    def close(self) -> None:
        self._channel.close()
        self._witness.kill()
        self._witness.wait()
        if self.tap:
            self.tap.drain()

    def _changes(self) -> list[int]:
        """The job's, while reaping the orphans that it leaves to us."""
        how = os.WNOHANG | os.WUNTRACED | os.WCONTINUED
        pid, status = os.waitpid(self.pid, how)
        statuses = [status] if pid else []
        with tolerate(ChildProcessError):
            while (change := os.waitpid(-1, how))[0]:
                statuses += [change[1]] * (change[0] == self.pid)
        return statuses

    def _pass_on(self, number: int, sender: int) -> None:
        self.signals.add(number)
        # The job may have read its terminal's size before the relay's had followed.
        resized = number == signal.SIGWINCH and self.tap is not None and self.tap.resize()
        with tolerate(OSError):
            has_it = self._went_to_group(number) and os.getpgid(self.pid) == os.getpgrp()
            if resized or number in self._early or not (has_it or sender == self.pid):
                os.kill(self.pid, number)
        self._early.discard(number)

    def _went_to_group(self, number: int) -> bool:
        try:
            if self._is_witness_stopped():  # SIGSTOP went to the group, and SIGCONT only to us.
                self._witness.send_signal(signal.SIGCONT)
                self._channel.sendall(bytes([signal.SIGCONT]))
                self._channel.recv(1)
            self._channel.sendall(bytes([number]))
            seen = self._channel.recv(1) == b"\1"
        except OSError:
            return False
        if seen:  # A second one that came meanwhile has merged with the first in the witness.
            signal.sigtimedwait([number], 0)
        return seen

    def _is_witness_stopped(self) -> bool:
        return b") T " in (procfs.read(f"/proc/{self._witness.pid}/stat") or b"")


def end_like(status: int) -> int:
    """Die of the job's signal, or return its status. Only so does Ctrl-C stop a shell's loop."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Ours would overwrite the job's.
        _take(-status)
    return 128 - status if status < 0 else status


def _take(number: int) -> None:
    """Let a signal have its default effect on this process."""
    with tolerate(OSError, ValueError):  # SIGKILL has no other.
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.pthread_sigmask(signal.SIG_BLOCK, [number])


def _environment() -> dict[bytes, bytes]:
    """As it was given to watch: Python adds a locale to its own."""
    if (block := procfs.read("/proc/self/environ")) is None:
        return dict(os.environb)
    entries = (entry.partition(b"=") for entry in block.split(b"\0"))
    return {name: value for name, equals, value in entries if name and equals}


def _fill_closed_streams() -> None:
    """Or one of our pipes would take the number of a closed stdout."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
