"""One launch, from starting the ranks to the last of their processes ending."""

import signal
import time
from collections.abc import Callable

import msgspec

from feedbench.measure import evidence
from feedbench.measure.cluster.all_hosts import AllHosts
from feedbench.measure.cluster.peers import Peers
from feedbench.measure.protocol import Rejected, Repeated, Turn, TurnTiming
from feedbench.measure.spec import LaunchSpec
from feedbench.measure.supervisor import assignments, failure, record
from feedbench.measure.supervisor.diagnostics import DiagnosticLoop
from feedbench.measure.supervisor.this_host import ThisHost
from feedbench.measure.supervisor.timing.lockstep import Lockstep
from feedbench.measure.supervisor.timing.phases import Phases
from feedbench.measure.supervisor.timing.turns import Turns
from feedbench.model.errors import flag
from feedbench.model.findings import Finding
from feedbench.model.progress import Progress
from feedbench.model.result import Host, Result, Window
from feedbench.model.scenario import OPTIONS
from feedbench.system.logs import log, tolerate

_MAY_DIFFER_BY_HOST = ("data", "workers", "cold", "skip_bad", "id_key", "memory_limit", "timeout")
_CACHED_S = 2.0
_CACHED_STEPS = (4, 200)


class Session:
    """`on_progress` is called many times a second, and may raise `RunFailed` to end the run."""

    def __init__(self, spec: LaunchSpec, on_progress: Callable[[Progress], None]) -> None:
        self._spec = spec
        self._on_progress = on_progress
        self._started = time.monotonic()
        self._activity = "import", 0
        self._host = ThisHost(spec, self._check)
        self._peers = Peers(
            spec.cluster,
            spec.scenario.timeout,
            lambda: msgspec.to_builtins(self._host.summary()),
        )
        self._hosts = AllHosts(self._host, self._peers, lambda: self._announce("refill"))
        self._lockstep = Lockstep(self._hosts)
        self._diagnostic_loop = DiagnosticLoop(
            self._lockstep, self._host, spec.scratch, self._started
        )
        self._windows: dict[str, Window] = {}
        self._repeats: list[list[Repeated]] = []
        self._turns: Turns | None = None

    def measure(self) -> Result | Rejected:
        """Start the ranks and run every phase. Return the Result, or why the loader was refused."""
        try:
            self._measure()
            self._peers.states = self._hosts.all_gather(msgspec.to_builtins(self._summary()))
        except failure.RunFailed as failed:
            log.debug("the run failed: %s", failed.finding.message)
            self._peers.tell_end(failed.finding)
            return self._result([failed.finding])
        except failure.TargetRejected as rejected:
            self._peers.tell_end(rejected.rejection)
            return rejected.rejection
        return self._result([])

    def pause(self) -> bool:
        self._turns = Turns(self._lockstep, self._host.tree)
        return True

    def take_turn(self, turn: Turn) -> TurnTiming | None:
        """Return `None` if it fails. Being stopped may upset a loader, so that is no finding."""
        with tolerate(failure.RunFailed, failure.TargetRejected):
            return self._turns.take(turn) if self._turns else None
        self._host.tree.send_signal(signal.SIGSTOP)  # It must not disturb another launch's turns.
        self._turns = None
        return None

    def stop(self) -> None:
        """Ask the ranks to end, so that the loader's own clean-up runs."""
        self._host.tree.send_signal(signal.SIGCONT)
        self._host.sampler.stop()
        self._host.ranks.stop()

    def close(self) -> None:
        self._host.end()

    def _measure(self) -> None:
        spec, scenario, hosts = self._spec, self._spec.scenario, self._hosts
        lockstep, host = self._lockstep, self._host
        self._check_agreement()
        hosts.agree_on_time()
        crowding = max(1.0, *hosts.all_gather(scenario.ranks / spec.environment.usable_cpus))
        hosts.startup_limit_s = max(30.0, 5 * scenario.timeout) * crowding
        hosts.step_limit_s = scenario.timeout
        ports = hosts.all_gather(assignments.free_ports(spec))
        host.ranks.start(assignments.of_ranks(spec, ports), spec.env)
        host.await_imports(max(120.0, 2 * hosts.startup_limit_s))
        self._announce("first")
        first = lockstep.begin()
        if scenario.device == "emulated":
            size = hosts.all_gather(record.batch_size(spec, host.watchdog.imported, first))[0]
            lockstep.step_time = record.step_time(spec, size)[0]
            lockstep.host_share = scenario.host_share
        else:
            self._repeat("warm-up", _CACHED_STEPS[0])
            hosts.step_limit_s += 4 * lockstep.step_time
        if spec.diagnostics:
            self._diagnostic_loop.run(spec.diagnostics, computes=bool(self._repeats))
        else:
            self._time_phases(crowding)
        host.sampler.read_now()
        host.watchdog.idle(0.01)
        host.watchdog.check()

    def _time_phases(self, crowding: float) -> None:
        spec, scenario, lockstep = self._spec, self._spec.scenario, self._lockstep
        phases = Phases(lockstep, scenario.steps, lockstep.host_share * crowding)
        self._windows = phases.windows
        if scenario.epochs:
            phases.run_epochs(scenario.epochs)
        else:
            phases.run(spec.epoch_steps)
        if self._repeats:
            if not scenario.epochs:
                lockstep.pause(0.0)  # A loader that is still at work would slow the cached step.
            wanted = round(_CACHED_S / lockstep.step_time)
            self._repeat("cached", min(max(wanted, _CACHED_STEPS[0]), _CACHED_STEPS[1]))

    def _check_agreement(self) -> None:
        names = [name for name in ("target", *OPTIONS) if name not in _MAY_DIFFER_BY_HOST]
        own = {name: getattr(self._spec.scenario, name) for name in names}
        first, *others = self._hosts.all_gather(own | {"set": self._spec.scenario.settings})
        for index, other in enumerate(others, 1):
            for name in (name for name in first if first[name] != other[name]):
                what = "the target" if name == "target" else flag(name)
                reason = f"{what} is {first[name]} on host 0 but {other[name]} on host {index}"
                raise failure.TargetRejected(
                    Rejected(f"{reason}; give each the same command and data")
                )

    def _repeat(self, activity: str, steps: int) -> None:
        self._announce(activity)
        self._repeats.append(self._hosts.repeat(steps))
        self._lockstep.step_time, self._lockstep.host_share = record.cached_step(self._repeats[-1])

    def _summary(self) -> Host:
        window, steps = self._windows.get("steady"), self._lockstep.steps
        times = [steps[at].started for at in (window.start, window.stop - 1)] if window else [0, 0]
        return self._host.summary((times[0] - self._hosts.ahead_s, times[1] - self._hosts.ahead_s))

    def _result(self, findings: list[Finding]) -> Result:
        hosts = [each and msgspec.convert(each, Host) for each in self._peers.states]
        if findings:
            hosts[self._peers.index] = self._summary()
        whole_epochs = max(0, len(self._lockstep.epoch_starts) - 1)
        try:
            evidence.save(self._spec.scratch, self._diagnostic_loop.snapshots, whole_epochs)
        except OSError:
            if not (full := failure.disk_full(self._spec.scratch)):
                raise
            findings = findings or [full.finding]
        observed = record.Observed(
            self._started,
            self._hosts.ahead_s,
            self._lockstep,
            self._windows,
            self._host.sampler,
            self._host.watchdog.imported,
            [host for host in hosts if host],
            self._repeats,
            {member.process.pid: rank for rank, member in self._host.ranks.members.items()},
        )
        return record.result(self._spec, observed, findings)

    def _announce(self, activity: str) -> None:
        """It is shown until the next step."""
        log.debug("phase: %s, after %d steps", activity, len(self._lockstep.steps))
        self._activity = activity, len(self._lockstep.steps)

    def _check(self) -> None:
        steps, (activity, since) = self._lockstep.steps, self._activity
        phase = activity if len(steps) == since else steps[-1].phase
        self._on_progress(Progress(phase, len(steps), self._host.sampler.latest))
        self._peers.check()
        self._host.pid_file.beat()
