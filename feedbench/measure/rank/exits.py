"""Report how a worker ended, which only its parent can know.

A framework reaps a dead worker before the supervisor could read its status, and then raises any of
several exceptions, or none.
"""

import os
import signal
import threading
from collections.abc import Callable
from multiprocessing.connection import wait
from typing import Any

from feedbench.measure.protocol import WorkerDismissed, WorkerEnded
from feedbench.system import procfs
from feedbench.system.logs import tolerate


def watch_exits(tell: Callable[[WorkerEnded | WorkerDismissed], None]) -> None:
    """Report each multiprocessing child that ends badly without having been asked to end."""
    import multiprocessing.popen_forkserver

    rank_pid = os.getpid()
    settled: set[int] = set()

    def wrap_poll(popen: Any) -> None:
        poll = popen.poll

        def poll_and_tell(self: Any, flag: int = os.WNOHANG) -> int | None:
            status = poll(self, flag)
            if status and self.pid not in settled and os.getpid() == rank_pid:
                settled.add(self.pid)
                tell(WorkerEnded(self.pid, status))
            return status

        popen.poll = poll_and_tell

    wrap_poll(multiprocessing.popen_fork.Popen)
    wrap_poll(multiprocessing.popen_forkserver.Popen)
    _poll_at_exit(multiprocessing.popen_forkserver.Popen)
    kill = os.kill

    def kill_on_purpose(pid: int, number: int, /) -> None:
        if number in (signal.SIGTERM, signal.SIGKILL, signal.SIGINT) and os.getpid() == rank_pid:
            found = procfs.status(pid)
            if not (found and found.zombie):  # One that is dead already did not die of this.
                settled.add(pid)
                with tolerate(OSError):
                    tell(WorkerDismissed(pid))
        kill(pid, number)

    os.kill = kill_on_purpose


def _poll_at_exit(popen: Any) -> None:
    """Poll each child of a fork server as it ends. The server reaps it, so it leaves no zombie."""
    launch, poll, reading = popen._launch, popen.poll, threading.RLock()

    def poll_in_turn(self: Any, flag: int = os.WNOHANG) -> int | None:
        if flag != os.WNOHANG and self.returncode is None:
            wait([self.sentinel])
        with reading:  # The status can be read from the pipe only once.
            return poll(self, os.WNOHANG)

    def await_exit(self: Any, sentinel: int) -> None:
        wait([sentinel])
        os.close(sentinel)
        self.poll()

    def launch_and_watch(self: Any, process: Any) -> None:
        launch(self, process)
        threading.Thread(target=await_exit, args=(self, os.dup(self.sentinel)), daemon=True).start()

    popen._launch, popen.poll = launch_and_watch, poll_in_turn
