"""What a rank and the supervisor say to each other. Times are `time.monotonic()`."""

from typing import Any, NamedTuple


class Assignment(NamedTuple):
    """`explicit` arguments must be taken; `defaults` serve where the function has none."""

    module: str
    function: str
    explicit: dict[str, Any]
    defaults: dict[str, Any]
    rank: int
    world_size: int
    batches_per_step: int
    epochs: int | None
    id_key: str
    scratch: str
    moved: tuple[str, str] | None = None


class Order(NamedTuple):
    """When the device is free for the next batch, and the host's Python time once it has it.

    Phases change between epochs, and only the rank knows in time that a batch opens one.
    """

    free_at: float
    host_s: float
    free_at_new_epoch: float
    host_s_new_epoch: float


class Stop(NamedTuple):
    pass


class Imported(NamedTuple):
    """Sent when the loader's module is in, and again if the loader imports a framework later."""

    arguments: dict[str, Any]
    frameworks: dict[str, dict[str, str | None]]
    baseline_bytes: int | None
    late_import_cpu_s: float


class Rejected(NamedTuple):
    """The target or an option is wrong."""

    reason: str
    needs_data: bool = False


class Ready(NamedTuple):
    """A step's batches are in hand."""

    epoch: int
    samples: int
    at: float
    fetch_s: float
    size_is_assumed: bool = False


class Finished(NamedTuple):
    """The last epoch that was asked for has ended."""

    epoch: int


class Raised(NamedTuple):
    code: str
    error: str
    traceback: str


class WorkerEnded(NamedTuple):
    """A negative status is the signal that ended it."""

    pid: int
    status: int
