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
    unmeasured: "Result | None" = None  # A Result with no figures yet, to save during the run.


OnProgress = Callable[[Progress], None]


def labelled(on_progress: OnProgress, launch: str) -> OnProgress:
    return lambda progress: on_progress(progress._replace(launch=launch))


def no_progress(progress: Progress) -> None:
    pass
