"""A rank: the process that runs one loader and feeds its emulated devices."""

import atexit
import contextlib
import faulthandler
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Generator
from itertools import count, islice
from multiprocessing.connection import Connection
from typing import Any

from feedbench.errors import UsageError
from feedbench.measure import batch, frameworks, procfs, workers
from feedbench.measure.loader import Loader, NeedsData, find_function
from feedbench.measure.protocol import Assignment, Finished, Imported, Raised, Ready, Rejected, Stop
from feedbench.measure.relocation import Relocation


class Rank:
    def __init__(self, supervisor: Connection) -> None:
        self._supervisor = supervisor
        self._sending = threading.RLock()  # A loader's own thread may be the one to reap a worker.
        self._job: Assignment = supervisor.recv()
        self._baseline: int | None = None
        self._late_import_cpu_s = 0.0

    def run(self) -> None:
        try:
            workers.watch_exits(self._send)
            workers.record_segment_names(os.path.join(self._job.scratch, "segments"))
            workers.keep_temporaries_in(self._job.scratch)
            if self._job.moved:
                Relocation(*self._job.moved).install()
            try:
                loader = Loader(find_function(self._job.module, self._job.function), self._job)
            except UsageError as error:
                self._send(Rejected(str(error), isinstance(error, NeedsData)))
            else:
                self._announce(loader)
                self._feed(loader)
                return
        except BaseException as error:  # A loader may also call sys.exit.
            self._report(error)
        threading.Event().wait()  # Nothing is torn down before the supervisor has looked.

    def _send(self, message: tuple[Any, ...]) -> None:
        with self._sending:
            self._supervisor.send_bytes(pickle.dumps(message))  # `send` takes 0.1 ms more.

    def _announce(self, loader: Loader) -> None:
        def imported(more_bytes: int, cpu_s: float) -> None:
            frameworks.join_torch_group(self._job.rank, self._job.world_size, self._job.scratch)
            if self._baseline is not None:
                self._baseline += more_bytes
            self._late_import_cpu_s += cpu_s
            builds = frameworks.builds()
            self._send(Imported(loader.arguments, builds, self._baseline, self._late_import_cpu_s))

        self._baseline = procfs.resident_anonymous(os.getpid())
        imported(0, 0.0)
        sys.meta_path.insert(0, frameworks.LateImports(imported))

    def _feed(self, loader: Loader) -> None:
        """Fetch a batch while the device computes the one before it, and get no further ahead."""
        if isinstance(self._supervisor.recv(), Stop):
            return
        epoch = 0
        on_device: list[Any] = []
        with contextlib.closing(self._steps(loader)) as steps:
            for ready, batches in steps:
                self._send(ready)
                order = self._supervisor.recv()
                if isinstance(order, Stop):
                    return
                free_at, host_s = order[2:] if ready.epoch != epoch else order[:2]
                if (delay := free_at - time.monotonic()) > 0:
                    time.sleep(delay)
                epoch, on_device[:] = ready.epoch, batches
                _run_python_for(host_s)
            multiprocessing.active_children()  # Reports a worker that ended badly, unnoticed.
            self._send(Finished(epoch + 1))
            while not isinstance(self._supervisor.recv(), Stop):
                pass

    def _steps(self, loader: Loader) -> Generator[tuple[Ready, list[Any]], None, None]:
        job = self._job
        counter = batch.Counter(job.id_key)
        asked = time.monotonic()
        for epoch in islice(count(), job.epochs):
            stream, empty = loader.epoch(epoch), True
            while batches := list(islice(stream, job.batches_per_step)):
                if empty and batch.is_a_loader(batches[0]):
                    raise TypeError("the function returned several loaders; return only one")
                sizes = [counter.count(each, loader.batch_size) for each in batches]
                samples = sum(
                    job.defaults["batch_size"] if size is None else size for size in sizes
                )
                batch.read_memory(batches)
                now, empty = time.monotonic(), False
                yield Ready(epoch, samples, now, now - asked, None in sizes), batches
                asked = time.monotonic()
                if len(batches) < job.batches_per_step:
                    break  # Some iterators start again when asked past their end.
            if empty:
                raise RuntimeError(f"the loader gave no batch in epoch {epoch}")
            del stream  # Or its buffers would live on beside the next epoch's.

    def _report(self, error: BaseException) -> None:
        # torch raises from its SIGCHLD handler, and would do so again in here.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        multiprocessing.active_children()  # Polls each worker, which reports the dead ones.
        summary = "".join(traceback.format_exception_only(error)).strip()
        code = getattr(error, "finding_code", "loader-error")
        self._send(Raised(code, summary, "".join(traceback.format_exception(error))))


def _run_python_for(cpu_s: float) -> None:
    """Hold the GIL as a training step's Python would. It counts CPU time, so rivals prolong it."""
    done_at = time.thread_time() + cpu_s
    while cpu_s and time.thread_time() < done_at:
        for _ in range(500):
            pass


def main() -> None:
    procfs.die_with_parent()
    supervisor = Connection(int(sys.argv.pop()))
    os.set_inheritable(supervisor.fileno(), False)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR2)  # The supervisor asks a hung rank where it is.
    Rank(supervisor).run()
    # The loader's own clean-up runs, but no worker or thread is waited for.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for child in multiprocessing.active_children():
        child.terminate()
    atexit._run_exitfuncs()
    os._exit(0)
