"""Learn what only a worker's parent can know: how it ended, and its segments.

Runs in a rank. A framework reaps a dead worker before the supervisor could read its status, and
then raises any of several exceptions, or none.
"""

import multiprocessing
import multiprocessing.popen_fork
import multiprocessing.synchronize
import os
import signal
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import wait
from typing import Any

from feedbench.measure.protocol import Assignment, WorkerDismissed, WorkerEnded
from feedbench.measure.rank import descendants, held, http_requests, seeding
from feedbench.measure.rank.frameworks import LateImports
from feedbench.measure.rank.relocation import Relocation
from feedbench.system import procfs, request_log
from feedbench.system.logs import tolerate


def prepare(assignment: Assignment) -> None:
    """Set up this process, before any of the user's code is imported."""
    if not assignment.held:  # The holder sees every such name, also those from native code.
        _record_segment_names(os.path.join(assignment.scratch, "segments"))
    _keep_temporaries_in(assignment.scratch)
    os.environ[request_log.VARIABLE] = assignment.scratch
    # Of a script that trains by itself, only the first rank's samples are counted.
    trains = assignment.diagnostics and assignment.diagnostics.trains
    is_counted = not trains or os.environ.get("LOCAL_RANK", "0") in ("0", "-1")
    if is_counted and not assignment.scenario.reader:
        http_requests.count()
    if assignment.held:
        held.prepare(assignment.scratch, assignment.held.port)
        if not assignment.scenario.command:  # Each Python of a script's comes here by itself.
            descendants.call_in_each(held.prepare, assignment.scratch, assignment.held.port)
    if assignment.moved:
        Relocation(*assignment.moved).install()
    if assignment.seed is not None:
        seeding.seed_imported(assignment)
        hook = LateImports(lambda *_: seeding.seed_imported(assignment), ["numpy.random"])
        sys.meta_path.insert(0, hook)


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


def _record_segment_names(ledger: str) -> None:
    """List in `ledger` each name that Python code creates in /dev/shm: the run's to remove."""
    posix: Any = __import__("_posixshmem")
    shm_open = posix.shm_open

    def record_if_new(name: str) -> None:
        if not os.path.lexists(f"/dev/shm/{name}"):
            with open(ledger, "ab") as file:
                file.write(os.fsencode(name) + b"\n")

    def open_and_record(path: str, flags: int, mode: int = 0o777) -> int:
        if flags & os.O_CREAT:
            record_if_new(path.lstrip("/"))
        return shm_open(path, flags, mode)

    def audit(event: str, args: tuple[Any, ...]) -> None:
        creates = event == "os.mkdir" or (event == "open" and args[2] & os.O_CREAT)
        if creates and not isinstance(args[0], int):
            folder, name = os.path.split(os.path.normpath(os.fsdecode(args[0])))
            if folder == "/dev/shm":
                record_if_new(name)

    semaphore: Any = multiprocessing.synchronize.SemLock
    make_name = semaphore._make_name

    def name_and_record() -> str:
        record_if_new("sem." + (name := make_name()).lstrip("/"))
        return name

    semaphore._make_name = staticmethod(name_and_record)
    posix.shm_open = open_and_record
    sys.addaudithook(audit)


def _keep_temporaries_in(folder: str) -> None:
    """Put multiprocessing's socket folders here, since it removes them only at a clean exit."""
    if len(folder) < 70:  # A socket's path has at most 107 bytes.
        multiprocessing.current_process()._config["tempdir"] = folder  # type: ignore[attr-defined]
