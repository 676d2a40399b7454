"""What a rank notes of its batches. A rank imports this, so it stays light."""

from typing import Any, NamedTuple

MAX_SAMPLES = 500_000  # Of one rank.


class Delivery(NamedTuple):
    """`digests` has a number for each sample of each field. `noisy` fields could hold noise."""

    epoch: int
    samples: int
    ids: list[Any] | None
    size_bytes: int
    digests: dict[str, list[int]]
    noisy: list[str]
