"""Each process's file of tasks. The loader's processes write it, and the command reads it."""

import marshal
import os
import time
from pathlib import Path
from typing import Any

from feedbench.model.tasks import Place, Task
from feedbench.system.logs import tolerate

_FLUSH_S = 0.05


class TaskLog:
    def __init__(self, scratch: str) -> None:
        self._path = os.path.join(scratch, f"tasks-{os.getpid()}")
        self._pending: list[bytes] = []
        self._flush_at = 0.0

    def add(self, task: Task) -> None:
        plain = task._replace(spent=[(tuple(place), *times) for place, *times in task.spent])  # type: ignore[misc]
        self._pending.append(marshal.dumps(tuple(plain)))
        if task.samples or time.monotonic() > self._flush_at:
            pending, self._pending = self._pending, []
            self._flush_at = time.monotonic() + _FLUSH_S
            with tolerate(OSError), open(self._path, "ab", buffering=0) as file:
                file.write(b"".join(pending))


def read(scratch: str) -> list[Task]:
    tasks = []
    for path in Path(scratch).glob("tasks-*"):
        with path.open("rb") as file, tolerate(EOFError, ValueError, TypeError):
            while True:  # To the end, or to where the process was killed.
                task = Task(*marshal.load(file))
                spent: list[Any] = [(Place(*place), *times) for place, *times in task.spent]
                tasks.append(task._replace(spent=spent))
    return sorted(tasks, key=lambda task: task.start)
