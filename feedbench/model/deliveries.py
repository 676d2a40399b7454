"""What a rank records of each batch. A rank imports this, so it stays light."""

from typing import Any, NamedTuple

MAX_SAMPLES = 500_000  # Of one rank.


class Delivery(NamedTuple):
    """One batch. `digests` has a hash for each sample of each field."""

    epoch: int
    samples: int  # 0 if they could not be counted.
    ids: list[Any] | None
    size_bytes: int
    digests: dict[str, list[int]]
    noisy: list[str]  # The fields that random augmentation could change: floats and images.
    indices: list[int] | None = None  # What a map-style dataset was asked for.


class Draws(NamedTuple):
    """The first batches of a pass over the data, in one worker or, if that is `None`, in the rank.

    Each has the generators that it drew from, with a hash of their states before it.
    """

    worker: int | None
    is_stream: bool
    batches: list[dict[str, int]]
