"""One launch, from starting the ranks to the last of their processes ending."""

import contextlib
import signal
import time
from collections.abc import Callable
from pathlib import Path

from feedbench.measure import failure, host, record
from feedbench.measure.launch import Job, Progress
from feedbench.measure.lockstep import Lockstep
from feedbench.measure.memory import TreeMemory
from feedbench.measure.phases import Phases
from feedbench.measure.protocol import Assignment, Finished, Order, Ready, Rejected
from feedbench.measure.ranks import Ranks
from feedbench.measure.sampler import Sampler
from feedbench.measure.segments import Segments
from feedbench.measure.tree import ProcessTree
from feedbench.measure.turns import Turn, Turned, Turns
from feedbench.measure.watchdog import TargetRejected, Watchdog
from feedbench.result import Finding, Result

_REFILL_CAP_S = 8.0
_MIB = 2**20


class Session:
    """`on_progress` is called many times a second, and may raise `RunFailed` to end the run."""

    def __init__(self, job: Job, on_progress: Callable[[Progress], None]) -> None:
        self._job = job
        self._scenario = scenario = job.scenario
        self._on_progress = on_progress
        self._phase: str | None = "import"
        self._tree = ProcessTree()
        self._segments = Segments(Path(job.scratch, "segments"))
        self._ranks = Ranks()
        limit = scenario.memory_limit or host.default_memory_limit()
        self._sampler = Sampler(TreeMemory(self._tree, self._segments), limit)
        self._watchdog = Watchdog(scenario, self._ranks, self._tree, self._sampler, self._tell)
        crowding = max(1.0, scenario.ranks / job.environment.usable_cpus)
        self._startup_limit_s = max(30.0, 5 * scenario.timeout) * crowding
        self._lockstep = Lockstep(self)
        self._lockstep.host_share = scenario.host_share
        self._phases = Phases(self._lockstep, scenario.steps, scenario.host_share * crowding)
        self._read_at_start: tuple[int, int] | None = None

    def run(self, ask: Callable[[Result | Turned], Turn | None]) -> Result | Rejected | None:
        """A job that takes turns gives its Result to `ask`, and returns none."""
        started = time.monotonic()
        try:
            try:
                self._measure()
            except failure.RunFailed as failed:
                return self._result(started, [failed.finding])
            result = self._result(started, [])
            if self._job.takes_turns:
                self._take_turns(result, ask)
            self._sampler.stop()
            self._ranks.stop()
            return None if self._job.takes_turns else result
        except TargetRejected as rejected:
            return rejected.rejection
        finally:
            self._sampler.stop()
            self._end_everything()

    def _result(self, started: float, findings: list[Finding]) -> Result:
        observed = record.Observed(
            started,
            self._lockstep,
            self._phases.windows,
            self._sampler,
            self._watchdog.imported,
            (self._read_at_start, self._tree.bytes_read()),
        )
        return record.result(self._job, observed, findings)

    def _take_turns(self, result: Result, ask: Callable[[Result | Turned], Turn | None]) -> None:
        """Being stopped may itself upset a loader, so a failure here is no finding."""
        turns = Turns(self._lockstep, self._tree)
        answer: Result | Turned = result
        with contextlib.suppress(failure.RunFailed):
            while turn := ask(answer):
                answer = turns.take(turn)
        self._tree.send_signal(signal.SIGCONT)

    def _measure(self) -> None:
        job, scenario = self._job, self._scenario
        self._ranks.start(
            Assignment(
                module=scenario.module,
                function=scenario.function,
                explicit=job.explicit,
                defaults=job.defaults,
                rank=0,
                world_size=scenario.ranks,
                batches_per_step=scenario.gpus // scenario.ranks,
                epochs=scenario.epochs,
                id_key=scenario.id_key,
                scratch=job.scratch,
                moved=job.site.moved,
            ),
            job.site,
        )
        self._sampler.start()
        self._watchdog.await_imports(max(120.0, 2 * self._startup_limit_s))
        self._sampler.read_now()
        self._read_at_start = self._tree.bytes_read()
        self._phase = "first"
        first = self._lockstep.begin()
        self._phase = None
        batch_size = record.batch_size(job, self._watchdog.imported, first)
        self._lockstep.step_time = record.step_time(job, batch_size)[0]
        if scenario.epochs:
            self._phases.run_epochs(scenario.epochs)
        else:
            self._phases.run(job.epoch_steps)
        self._sampler.read_now()
        self._watchdog.idle(0.01)
        self._watchdog.check()

    def _end_everything(self) -> None:
        self._tree.pids()  # A segment is known for ours by the pid in its name.
        self._ranks.kill()
        self._tree.end()
        self._segments.remove(self._tree.ever)

    def _tell(self) -> None:
        steps = self._lockstep.steps
        self._on_progress(
            Progress(self._phase or steps[-1].phase, len(steps), self._sampler.latest)
        )

    # What a Lockstep asks of its hosts.

    def now(self) -> float:
        return time.monotonic()

    def send(self, order: Order) -> None:
        self._ranks.send(order)

    def gather(self, due: float, first: bool) -> list[Ready | Finished]:
        return self._watchdog.gather(
            due, self._startup_limit_s if first else self._scenario.timeout
        )

    def cpu_seconds(self) -> float | None:
        return self._tree.cpu_seconds()

    def let_buffers_fill(self, pace_s: float) -> None:
        """Wait until memory has stopped growing and the workers have stopped working."""
        self._phase = "refill"
        quiet_s = min(max(0.3, 2 * pace_s), _REFILL_CAP_S / 4)
        deadline = self.now() + _REFILL_CAP_S
        while self.now() < deadline:
            memory, cpu = self._sampler.latest, self.cpu_seconds() or 0.0
            self._watchdog.idle(quiet_s)
            self._sampler.read_now()
            busy = (self.cpu_seconds() or 0.0) - cpu > 0.25 * quiet_s
            if not busy and self._sampler.latest < memory + _MIB:
                break
        self._phase = None
