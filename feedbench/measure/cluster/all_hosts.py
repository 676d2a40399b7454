"""The ranks of every host, as a Lockstep sees them. Times are on host 0's clock."""

import time
from collections.abc import Callable
from typing import Any

from feedbench.measure.cluster.peers import Peers
from feedbench.measure.protocol import Finished, Ready, Repeat, Repeated, Schedule
from feedbench.measure.supervisor.this_host import ThisHost

_CLOCK_ROUNDS = 8


class AllHosts:
    """Every host must make the same calls, in the same order."""

    def __init__(self, host: ThisHost, peers: Peers, on_refill: Callable[[], None]) -> None:
        self._host = host
        self._peers = peers
        self._on_refill = on_refill
        self.ahead_s = 0.0
        self.startup_limit_s = 0.0
        self.step_limit_s = 0.0

    def all_gather(self, value: Any) -> list[Any]:
        return self._peers.all_gather(value, self._host.watchdog.listen)[0]

    def agree_on_time(self) -> None:
        """`ahead_s` is how far host 0's clock leads this one. The quickest answer errs least."""
        ahead_s = max(self.now() - time.monotonic() for _ in range(_CLOCK_ROUNDS))
        self.ahead_s = ahead_s if self._peers.index else 0.0

    def now(self) -> float:
        return self._peers.all_gather(None, self._host.watchdog.listen)[1]

    def send(self, schedule: Schedule) -> None:
        self._host.ranks.send(schedule.later_by(-self.ahead_s))

    def gather(self, due: float, first: bool) -> list[Ready | Finished]:
        limit_s = self.startup_limit_s if first else self.step_limit_s
        own = [
            each._replace(at=each.at + self.ahead_s) if isinstance(each, Ready) else each
            for each in self._host.watchdog.gather(due - self.ahead_s, limit_s)
        ]
        rows = [row for host in self.all_gather(own) for row in host]
        return [
            Finished(*row) if len(row) == len(Finished._fields) else Ready(*row) for row in rows
        ]

    def repeat(self, steps: int) -> list[Repeated]:
        self._host.ranks.send(Repeat(steps))
        own = self._host.watchdog.gather(0.0, self.startup_limit_s + steps * self.step_limit_s)
        return [Repeated(*row) for host in self.all_gather(own) for row in host]

    def cpu_seconds(self) -> float | None:
        each = self.all_gather(self._host.tree.cpu_seconds())
        return None if None in each else sum(each)

    def let_buffers_fill(self, pace_s: float) -> None:
        self._on_refill()
        self._host.let_buffers_fill(pace_s)
