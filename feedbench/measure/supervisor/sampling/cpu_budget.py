"""Pace a repeated task to a share of one core."""

import math
import time
from dataclasses import dataclass


@dataclass
class CpuBudget:
    """Paces a repeated task to a `share` of one core. It may run `credit_s` ahead of that share.

    Whatever the task costs, it is due again between `least_s` and `most_s` after it ran.
    """

    share: float
    credit_s: float
    least_s: float = 0.0
    most_s: float = math.inf
    due_at: float = 0.0
    _paid_at: float = 0.0

    def is_due(self, loan_s: float = 0.0) -> bool:
        return time.monotonic() + loan_s >= self.due_at

    def charge(self, since: float) -> float:
        """Pay for this thread's CPU time since that `time.thread_time()`, and return it."""
        now, cpu_s = time.monotonic(), time.thread_time() - since
        owed_until = max(self._paid_at, now - self.credit_s) + cpu_s / self.share
        self._paid_at = min(owed_until, now + self.most_s)
        self.due_at = max(self._paid_at, now + self.least_s)
        return cpu_s
