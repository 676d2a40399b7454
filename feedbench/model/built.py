"""How a loader was built, as a trial saw it. A rank imports this, so it stays light."""

from typing import Any, NamedTuple

TF_DATA = "tf.data.Dataset"
# Two keys of a Scenario's overrides that are not a framework's.
MOST_WORKERS = "most_workers"
TRACES_DRAWS = "traces_draws"


class Built(NamedTuple):
    """The first DataLoader or tf.data.Dataset that rank 0 iterated. `kind` is empty for none."""

    kind: str = ""
    where: str = ""
    settings: dict[str, Any] = {}  # The user's own values of what a trial can override.
    batches: int | None = None  # In an epoch.
    is_stream: bool = False
    has_set_epoch: bool = False  # Its dataset has, so persistent workers would keep the first.
    uses_opencv: bool = False
    splits_stream: bool = False  # A stream's worker asked how many workers there are.

    @property
    def is_data_loader(self) -> bool:
        return self.kind.endswith("DataLoader")
