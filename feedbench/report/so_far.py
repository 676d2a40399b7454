"""Keep `--json` readable while a launch runs, in case the command is killed. Runs in the command.

It is made of the progress messages alone, so that the supervisor's steps never wait for a save.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from feedbench.analysis.memory_use import killed_as_a_group
from feedbench.model.codes import Code
from feedbench.model.findings import Finding
from feedbench.model.progress import OnProgress, Progress
from feedbench.model.result import Result
from feedbench.model.units import counted, long_time, size
from feedbench.report.outputs import Outputs

_EVERY_S = 2.0
_SOONER_AT = 1.1  # Memory that has risen by this factor may be about to end the run.


@contextmanager
def saving(outputs: Outputs, kind: str, shown: OnProgress) -> Iterator[OnProgress]:
    """Yield `shown` with the saves added. If the block raises, the file is put back as it was."""
    started = time.monotonic()
    due_at, highest, saved_bytes = started, 0, 0

    def follow(progress: Progress) -> None:
        nonlocal due_at, highest, saved_bytes
        shown(progress)
        now, highest = time.monotonic(), max(highest, progress.memory_bytes)
        if (blank := progress.unmeasured) and (now >= due_at or highest > _SOONER_AT * saved_bytes):
            due_at, saved_bytes = now + _EVERY_S, highest
            blank = replace(blank, kind=kind)
            outputs.save_so_far(lambda: _unfinished(blank, progress, now - started, highest))

    with outputs.restored_on_error():
        yield follow


def _unfinished(blank: Result, progress: Progress, seconds: float, highest: int) -> Result:
    where = ", ".join(filter(None, [progress.launch, f"phase {progress.phase}"]))
    message = (
        f"This was saved {long_time(seconds)} into the run ({where}), after "
        f"{counted(progress.done, 'step')}, with {size(progress.memory_bytes)} in use. If no later "
        "save came, feedbench was killed."
    )
    facts = {"seconds": seconds, "phase": progress.phase, "steps": progress.done}
    facts |= {"memory_bytes": progress.memory_bytes, "highest_memory_bytes": highest}
    causes = killed_as_a_group(blank.environment, highest, blank.scenario.memory_limit)
    return replace(blank, findings=[Finding(Code.STILL_RUNNING, "error", message, facts), *causes])
