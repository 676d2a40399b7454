"""What the stage timer records. The loader's processes import this, so it stays light."""

from typing import Literal, NamedTuple

Kind = Literal["dataset", "object", "function", "library", "io", "native", "other"]

NEXT = "next"  # The track of the calls that hand a batch to the training loop.


class Place(NamedTuple):
    """A stage's name, and where it is defined. A class has line 0, since finding that is slow."""

    name: str
    file: str = ""
    line: int = 0
    kind: Kind = "library"


OTHER = Place("other", kind="other")
HAND_OVER = Place("hand-over")
PINNING = Place("pinning")
COPY = Place("copy to the device")


class Task(NamedTuple):
    """One call in one thread, such as a worker's making of a batch. Times are `time.monotonic()`.

    The tasks of one `track` are calls of the same thing. `samples` is 0 if it is not known.
    """

    track: str
    pid: int
    thread: int
    start: float
    end: float
    samples: int
    spent: list[tuple[Place, float, float, float]]  # On a core, waiting, and queued for a core.
    is_traced: bool = False  # It was slowed, to find its stages.
    by_sample: tuple[tuple[float, int | str], ...] = ()  # Seconds, with an index or a path.
    spans: tuple[tuple[str, float, float], ...] = ()  # Stages' names and times, for a timeline.
    calls: int = 1
    includes: tuple[str, ...] = ()  # Other tracks, whose time is part of this one's.
    has_stages: bool = True  # If not, only its samples were timed, which costs less.
