"""Watch one job from its start, or from now, to its report."""

import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from msgspec.structs import replace

from feedbench.model.atomic import write_atomically
from feedbench.model.result import Result
from feedbench.model.scenario import Scenario
from feedbench.model.stored import encode
from feedbench.report import terminal
from feedbench.system import host
from feedbench.system.cgroup import Cgroup
from feedbench.system.logs import tolerate
from feedbench.system.tree import ProcessTree
from feedbench.watch import result as watched
from feedbench.watch import view as report
from feedbench.watch.job.process import Job, end_like
from feedbench.watch.options import Options
from feedbench.watch.record import Record
from feedbench.watch.recorder import Recorder, shared_memory

_DETACH = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}


def launch(options: Options) -> NoReturn:
    """Start the job, and end as it did."""
    end_like(_run(options))


def _run(options: Options) -> int:
    # Before NVML can start a thread, which would take the signals meant for the job.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    keeper = _Keeper(options)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    shared = shared_memory(under_way=False)
    job = Job(options.command, options.step_pattern)
    tree = ProcessTree(without=job.helpers)
    recorder = Recorder(job.pid, tree, shared, options.memory_limit, job.tap, keeper.save)
    recorder.start()
    status = job.wait()
    try:
        job.close()
        record = recorder.stop(status)
        record.signals = job.signals
        keeper.finish(record)
    except Exception as error:  # A scheduler must still get the job's own status.
        _say(f"the report failed: {type(error).__name__}: {error}")
    return status


def attach(options: Options, pid: int) -> bool:
    """Whether the job, and the recording of it, went without failure."""
    detach = {each for each in _DETACH if signal.getsignal(each) != signal.SIG_IGN}  # nohup.
    signal.pthread_sigmask(signal.SIG_BLOCK, detach)
    keeper = _Keeper(options)
    shared = shared_memory(under_way=True)
    recorder = Recorder(pid, ProcessTree(pid), shared, options.memory_limit, None, keeper.save)
    recorder.start()
    while recorder.is_running() and not signal.sigtimedwait(detach, 0.25):
        pass
    record = recorder.stop()
    failed = keeper.finish(record).status == "failed"
    return not (failed or record.fault)


class _Keeper:
    """Turns the record into files and words. No failure to write them may touch the job."""

    def __init__(self, options: Options) -> None:
        self._options = options
        given = {"pid": options.pid, "step_pattern": options.step_pattern}
        self._scenario = Scenario(
            target=options.target,
            module="",
            function="",
            workload="",
            gpus=0,
            device="",
            feed="",
            settings={name: value for name, value in given.items() if value is not None},
            memory_limit=options.memory_limit,
        )
        # The job may be another Python, or none.
        self._environment = replace(host.describe(), python="", packages={}, allocator=None)
        if options.pid is not None:
            limit = Cgroup(Path(f"/proc/{options.pid}/cgroup")).memory_limit()
            self._environment = replace(
                self._environment,
                memory_limit_bytes=limit or self._environment.memory_bytes,
                variables={},
            )
        self._complained = False
        with tolerate(OSError):
            options.json.parent.mkdir(parents=True, exist_ok=True)
        _say(f"keeping the record in {options.json}")

    def save(self, record: Record) -> None:
        result = watched.result(record, self._scenario, self._environment, final=False)
        fault = _write(self._options.json, lambda: encode(result))
        if fault and not self._complained:
            self._complained = True
            _say(f"{fault}. The job goes on, and saving will be tried again.")

    def finish(self, record: Record) -> Result:
        options = self._options
        result = watched.result(record, self._scenario, self._environment, final=True)
        faults = [_write(options.json, lambda: encode(result))]
        if options.html:
            faults.append(_write(options.html, lambda: report.page(result, record)))
        _tell(report.text(result, record, None if faults[0] else options.json))
        for fault in filter(None, faults):
            _say(fault)
        return result


def _write(path: Path, content: Callable[[], bytes]) -> str | None:
    try:
        write_atomically(path, content())
    except OSError as error:
        return f"cannot write {path}: {error.strerror}"
    return None


def _say(words: str) -> None:
    _tell(terminal.plain(f"feedbench: {words}\n").plain)


def _tell(text: str) -> None:
    """Unbuffered: Python would change the exit status if stderr could not be flushed."""
    if sys.stderr is None:
        return
    data = text.encode(sys.stderr.encoding, errors="replace")
    with tolerate(OSError):
        while data:
            data = data[os.write(2, data) :]
