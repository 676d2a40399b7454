"""What a loader says of itself. A rank imports this, so it stays light."""

from typing import NamedTuple


class Declared(NamedTuple):
    """What rank 0's DataLoader, sampler or tf.data graph shows. `None` is unknown."""

    batch_size: int | None = None
    workers: int | None = None  # Known only of a DataLoader, as are the next four.
    persistent: bool = False
    is_stream: bool = False
    dataset_length: int | None = None  # Of the dataset behind any Subset.
    to_cover: int | None = None  # All ranks together should deliver at least so many samples.
    shuffles: bool | None = None
    replaces: bool = False  # It samples with replacement on purpose.
    shares: int = 1  # It reads one of so many shares of the data.
    batches: int | None = None
    memory_cache: bool = False
    random_map: bool = False  # A tf.data map changes samples at random.
    repeated_file: str | None = None  # One that a tf.data source lists more often than others.
    descriptor_limit: int | None = None
