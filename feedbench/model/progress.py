"""What a command is doing, for whoever shows it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # Another Python imports this module, and may lack msgspec.
    from feedbench.model.result import Result


class Progress(NamedTuple):
    phase: str
    done: int = 0
    memory_bytes: int = 0
    launch: str = ""
    unmeasured: "Result | None" = None  # The launch's scenario and host, for a save meanwhile.


OnProgress = Callable[[Progress], None]


def labelled(on_progress: OnProgress, launch: str) -> OnProgress:
    return lambda progress: on_progress(progress._replace(launch=launch))


def no_progress(progress: Progress) -> None:
    pass
