"""feedbench's log. With --verbose, each of its processes writes it to the command's stderr."""

import fcntl
import logging
import os
import sys
from collections import Counter

from feedbench.model.credentials import in_environment, redacted

log = logging.getLogger("feedbench")

VARIABLE = "FEEDBENCH_LOG_FD"
descriptor: int | None = None  # Where the log goes, for a child process to inherit.
_FORMAT = "%(asctime)s {} (pid %(process)d) %(filename)s:%(lineno)d: %(message)s"
_times_seen: Counter[tuple[object, ...]] = Counter()


class _Redacting(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redacted(super().format(record), in_environment())


def enable(process: str = "feedbench", target: int = 2) -> None:
    """Log to a copy of `target` that children inherit: a rank's stderr is its loader's output."""
    global descriptor
    descriptor = fcntl.fcntl(target, fcntl.F_DUPFD_CLOEXEC, 3)
    handler = logging.StreamHandler(os.fdopen(descriptor, "w", errors="backslashreplace"))
    handler.setFormatter(_Redacting(_FORMAT.format(process)))
    log.addHandler(handler)
    log.setLevel(logging.DEBUG)


def inherit(process: str) -> None:
    """In a child process: log if the parent does, and never into a loader's own handlers."""
    log.propagate = False
    if passed := os.environ.pop(VARIABLE, None):
        enable(process, int(passed))
        os.close(int(passed))


class tolerate:
    """Like `contextlib.suppress`, but logs the error: at its 1st, 2nd, 4th... time in one place."""

    def __init__(self, *kinds: type[BaseException]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type | None, error: BaseException | None, _: object) -> bool:
        if isinstance(error, self._kinds) and log.isEnabledFor(logging.DEBUG):
            place = sys._getframe(1).f_code, sys._getframe(1).f_lineno, kind
            _times_seen[place] += 1
            if (times := _times_seen[place]).bit_count() == 1:
                name = type(error).__name__
                log.debug("went on after %s: %s (%d so far)", name, error, times, stacklevel=2)
        return isinstance(error, self._kinds)
