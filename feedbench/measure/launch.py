"""Run a scenario under a supervisor process, and bring back its Result.

The supervisor has a session of its own and ends the run when its input closes. So the run is
cleaned up however this process dies, and the caller's process is never made a reaper.
"""

import contextlib
import os
import pickle
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import IO, Any, NamedTuple

from feedbench.measure import leftovers
from feedbench.measure.launch_env import DEFAULT_ENV, ONE_HOST, Cluster, LaunchEnv
from feedbench.measure.protocol import Diagnostics, Rejected
from feedbench.measure.supervisor.timing.turns import Turn, TurnTiming
from feedbench.model.codes import Code
from feedbench.model.findings import Finding
from feedbench.model.progress import OnProgress, Progress
from feedbench.model.result import Environment, Result
from feedbench.model.scenario import Scenario
from feedbench.system import child
from feedbench.system.logs import tolerate


@dataclass(frozen=True)
class LaunchSpec:
    """The loader must take `explicit`, and gets `defaults` where it has none of its own.

    `scratch` is this launch's folder, inside the command's own.
    """

    scenario: Scenario
    environment: Environment
    explicit: dict[str, Any]
    defaults: dict[str, Any]
    step_time_for: tuple[int, float, str]
    scratch: str
    epoch_steps: int | None = None
    env: LaunchEnv = DEFAULT_ENV
    cluster: Cluster = ONE_HOST
    diagnostics: Diagnostics | None = None
    takes_turns: bool = False


class Interrupted(KeyboardInterrupt):
    """Carries the measurements so far."""

    def __init__(self, result: Result) -> None:
        self.result = result


class Standby(NamedTuple):
    """A launch that has its Result, and is kept for turns. A turn that fails gives `None`."""

    result: Result
    take: Callable[[Turn], TurnTiming | None]


OnStandby = Callable[[Standby], None]


def launch(
    spec: LaunchSpec, on_progress: OnProgress, on_standby: OnStandby | None = None
) -> Result | Rejected:
    with _supervisor(spec) as supervisor:
        assert supervisor.stdin and supervisor.stdout
        try:
            outcome = _ask(supervisor, replace(spec, takes_turns=bool(on_standby)), on_progress)
        except KeyboardInterrupt:
            supervisor.stdin.close()
            if isinstance(outcome := _follow(supervisor.stdout, lambda _: None), Result):
                raise Interrupted(outcome) from None
            raise
        if on_standby and isinstance(outcome, Result) and outcome.status == "ok":
            on_standby(Standby(outcome, lambda turn: _take(supervisor, turn)))
    if isinstance(outcome, OSError):
        raise outcome
    if outcome is None:
        message = f"feedbench's own supervisor ended with status {supervisor.returncode}."
        finding = Finding(Code.SUPERVISOR_DIED, "error", message)
        return Result(
            status="failed",
            scenario=spec.scenario,
            environment=spec.environment,
            findings=[finding],
        )
    return outcome


@contextlib.contextmanager
def _supervisor(spec: LaunchSpec) -> Iterator[subprocess.Popen[bytes]]:
    module, marked = (
        "feedbench.measure.supervisor.main",
        os.environ | {leftovers.MARK: spec.scratch},
    )
    supervisor = subprocess.Popen(
        **child.popen_options(module, env=marked, pass_fds=spec.cluster.links),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )
    try:
        with supervisor:
            yield supervisor
    finally:
        if supervisor.returncode != 0:
            leftovers.clear(spec.scratch)
            supervisor.wait()


def _take(supervisor: subprocess.Popen[bytes], turn: Turn) -> TurnTiming | None:
    answer = _ask(supervisor, turn, lambda _: None)
    return answer if isinstance(answer, TurnTiming) else None


def _ask(
    supervisor: subprocess.Popen[bytes], request: LaunchSpec | Turn, on_progress: OnProgress
) -> Any:
    assert supervisor.stdin and supervisor.stdout
    data = memoryview(pickle.dumps(request))
    with tolerate(BrokenPipeError):
        while data:  # Past the buffer, which would raise again when it is closed.
            data = data[os.write(supervisor.stdin.fileno(), data) :]
    return _follow(supervisor.stdout, on_progress)


def _follow(messages: IO[bytes], on_progress: OnProgress) -> Any:
    while True:
        try:
            message = pickle.load(messages)
        except (EOFError, pickle.UnpicklingError):
            return None
        if not isinstance(message, Progress):
            return message
        on_progress(message)
