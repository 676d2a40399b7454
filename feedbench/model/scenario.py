"""What a run measures. `options.resolve` makes a Scenario, and nothing after it validates again."""

from typing import Any

from msgspec import Struct


class Scenario(Struct, frozen=True, kw_only=True):
    """In a Result these are the values in effect; `None` is a value that the loader never took."""

    target: str
    module: str
    function: str
    reader: str | None = None
    workload: str = "classify"
    workload_version: int | None = None
    data: str | None = None
    gpus: int = 1
    device: str = "emulated"
    feed: str = "per-gpu"
    batch_size: int | None = None
    workers: int | None = None
    seed: int | None = None
    samples: int | None = None
    settings: dict[str, Any] = {}
    step_time: float | None = None
    step_time_source: str = ""
    host_share: float = 0.0
    steps: int | None = None
    epochs: int | None = None
    cold: bool = False
    skip_bad: bool = False
    id_key: str = "id"
    memory_limit: int | None = None
    timeout: float = 60.0
    python: str | None = None
    hosts: int = 1
    model: str | None = None
    step: str | None = None

    @property
    def ranks(self) -> int:
        """On each host, as `gpus` is."""
        return self.gpus if self.feed == "per-gpu" else 1

    @property
    def world_size(self) -> int:
        return self.ranks * self.hosts

    @property
    def all_gpus(self) -> int:
        return self.gpus * self.hosts
