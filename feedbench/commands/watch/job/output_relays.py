"""Start relays on a job's output, and collect the steps that they find."""

import fcntl
import math
import os
import re
import subprocess
import termios
import time

from feedbench.commands.watch.job import helpers
from feedbench.commands.watch.job.relay import REPORT, TOO_SLOW
from feedbench.commands.watch.record import Steps
from feedbench.model.errors import UsageError
from feedbench.system.logs import tolerate

_DRAIN_S = 2.0  # A process that the job left behind may hold its output for good.
_PIPE_BYTES = 2**20


class _Stream:
    """One relay process, and the pipe or pseudo-terminal through which the job writes to it."""

    def __init__(self, descriptors: list[int], pattern: str) -> None:
        self.descriptors = descriptors
        self.steps = Steps(timed_by_arrival=not re.compile(pattern).groups)
        self._last_at: float | None = None
        self.is_terminal = os.isatty(descriptors[0])
        source, self.inlet = os.openpty() if self.is_terminal else os.pipe()
        if self.is_terminal:
            modes = termios.tcgetattr(descriptors[0])
            modes[1] &= ~termios.OPOST  # Only the real terminal should translate newlines.
            termios.tcsetattr(self.inlet, termios.TCSANOW, modes)
            self.resize()
        self._reports, outlet = os.pipe()
        with tolerate(OSError):
            fcntl.fcntl(outlet, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        self.relay = helpers.start(
            "relay.py",
            *(source, outlet, pattern),
            stdout=descriptors[0],
            pass_fds=(source, outlet),
            start_new_session=True,
        )
        os.close(source)
        os.close(outlet)
        if not os.read(self._reports, 1):
            raise UsageError("--step-pattern: the process that relays the output did not start")
        os.set_blocking(self._reports, False)

    def resize(self) -> None:
        with tolerate(OSError):
            size = fcntl.ioctl(self.descriptors[0], termios.TIOCGWINSZ, bytes(8))
            fcntl.ioctl(self.inlet, termios.TIOCSWINSZ, size)

    def collect(self, started: float) -> None:
        with tolerate(BlockingIOError):
            while data := os.read(self._reports, REPORT.size * 2048):
                for at, seconds, lost in REPORT.iter_unpack(data):
                    self._add(at - started, seconds, lost)

    def _add(self, at: float, seconds: float, lost: int) -> None:
        steps, last_at = self.steps, self._last_at
        self._last_at = at
        if lost == TOO_SLOW:
            steps.pattern_too_slow = True
            return
        steps.lost += lost
        if steps.timed_by_arrival:
            if last_at is not None and not lost:
                steps.add(at, at - last_at)
        elif math.isnan(seconds):
            steps.unread += 1
        else:
            steps.add(at, seconds)


class OutputRelays:
    """The relays on a job's stdout and stderr."""

    def __init__(self, pattern: str) -> None:
        # Streams that go to one place share a relay, which keeps their order.
        places: dict[tuple[int, int], list[int]] = {}
        for descriptor in (1, 2):
            found = os.fstat(descriptor)
            places.setdefault((found.st_dev, found.st_ino), []).append(descriptor)
        self._streams = [_Stream(descriptors, pattern) for descriptors in places.values()]
        self.pids = [stream.relay.pid for stream in self._streams]

    def redirections(self) -> list[tuple[int, int, int]]:
        return [
            (os.POSIX_SPAWN_DUP2, stream.inlet, descriptor)
            for stream in self._streams
            for descriptor in stream.descriptors
        ]

    def resize(self) -> bool:
        """Copy the real terminal's size to the relays', and return whether there was a terminal."""
        terminals = [stream for stream in self._streams if stream.is_terminal]
        for stream in terminals:
            stream.resize()
        return bool(terminals)

    def collect(self, started: float) -> Steps:
        """Return the steps of the stream that has more, since a logger may write lines to both."""
        for stream in self._streams:
            stream.collect(started)
        found = (stream.steps for stream in self._streams)
        return max(found, key=lambda each: (each.pattern_too_slow, each.count, each.unread))

    def drain(self) -> None:
        """Wait for the relays to write the job's last output, so that it precedes the report."""
        for stream in self._streams:
            os.close(stream.inlet)
        deadline = time.monotonic() + _DRAIN_S
        for stream in self._streams:
            with tolerate(subprocess.TimeoutExpired):
                stream.relay.wait(max(0, deadline - time.monotonic()))
