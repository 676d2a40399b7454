"""Call a native library in a child process, where damaged input cannot hang or crash the caller."""

import faulthandler
import gc
import os
import pickle
import signal
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn, TypeVar

from feedbench.system.logs import tolerate

T = TypeVar("T")
U = TypeVar("U")

MAX_NATIVE_CALL_S = 3.0  # Of CPU time, so that slow storage is not taken for a hang.
_TICK_S = 0.05


def map_in_child(function: Callable[[T], U], items: Sequence[T]) -> Iterator[U | None]:
    """Yield each result in order, or None if its item killed the child. A new child goes on."""
    done = 0
    while done < len(items):
        reading, writing = os.pipe()
        if not (child := os.fork()):
            os.close(reading)
            _run_child(function, items[done:], writing)
        os.close(writing)
        try:
            with open(reading, "rb") as answers:
                while done < len(items):
                    done += 1
                    yield pickle.load(answers)
        except (EOFError, pickle.UnpicklingError):
            yield None
        finally:
            with tolerate(ProcessLookupError, ChildProcessError):
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)


def _run_child(function: Callable[[T], U], items: Sequence[T], writing: int) -> NoReturn:
    def reset_watchdog(*_: object) -> None:
        signal.setitimer(signal.ITIMER_VIRTUAL, MAX_NATIVE_CALL_S)

    try:
        gc.freeze()  # The parent's garbage is not ours to finalise.
        faulthandler.disable()
        # Python runs a handler only between native calls, so a call that never returns is killed.
        signal.signal(signal.SIGVTALRM, signal.SIG_DFL)
        signal.signal(signal.SIGPROF, reset_watchdog)
        signal.siginterrupt(signal.SIGPROF, False)
        signal.setitimer(signal.ITIMER_PROF, _TICK_S, _TICK_S)
        reset_watchdog()
        with open(writing, "wb") as answers:
            for item in items:
                pickle.dump(function(item), answers)
                answers.flush()
    finally:
        os._exit(0)
