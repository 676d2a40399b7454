"""Suspend a launch's processes, and wake them for a few steps at a time."""

import os
import signal
import time

from feedbench.measure.protocol import Turn, TurnTiming
from feedbench.measure.supervisor.timing import pace
from feedbench.measure.supervisor.timing.lockstep import Lockstep
from feedbench.system import scheduler
from feedbench.system.logs import tolerate
from feedbench.system.tree import ProcessTree

_DEEPEST_BUFFER = 4096


class Turns:
    def __init__(self, lockstep: Lockstep, tree: ProcessTree) -> None:
        self._lockstep = lockstep
        self._tree = tree
        self._cpu_s = 0.0
        self._stop()

    def take(self, turn: Turn) -> TurnTiming:
        lockstep, cpu_before = self._lockstep, self._cpu_s
        lockstep.skip(time.monotonic() - self._stopped_at)
        if turn.cores:
            for pid in self._tree.pids():
                scheduler.confine(pid, turn.cores)
        self._wake(turn.offset)
        for _ in range(_DEEPEST_BUFFER // pace.MIN_STEPS if turn.pace_s else 0):
            block = [lockstep.advance("drain") for _ in range(pace.MIN_STEPS)]
            if pace.mean(block) > 0.7 * (turn.pace_s or 0):
                break
        steps = [lockstep.advance(turn.phase) for _ in range(turn.steps)]
        self._stop()
        return TurnTiming(
            len(steps),
            sum(step.samples for step in steps),
            pace.seconds(steps),
            self._cpu_s - cpu_before,
            None if any(step.opens_epoch for step in steps) else lockstep.steps[-1].epoch,
            len(lockstep.steps),
        )

    def _wake(self, offset: int) -> None:
        """Wake each process on the core that the offset gives it, and then leave it free to move.

        Cores differ in speed too, and a process would stay on the one that it began on.
        """
        for place, pid in enumerate(sorted(self._tree.pids()), offset):
            with tolerate(OSError):
                cores = sorted(os.sched_getaffinity(pid))
                os.sched_setaffinity(pid, [cores[place % len(cores)]])
                os.kill(pid, signal.SIGCONT)
                os.sched_setaffinity(pid, cores)

    def _stop(self) -> None:
        self._tree.send_signal(signal.SIGSTOP)
        self._stopped_at = time.monotonic()
        # What they spend before the signal takes hold counts towards the next turn.
        self._cpu_s = self._tree.cpu_seconds() or 0.0
