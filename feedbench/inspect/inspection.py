"""What `feedbench inspect` found."""

from feedbench.model.findings import Finding
from feedbench.model.stored import Stored


class Inspection(Stored, frozen=True, kw_only=True):
    """`samples` and the sizes after it count only what can be read."""

    kind: str = "inspect"
    path: str
    format: str
    samples: int
    classes: int | None
    class_names: list[str] | None
    boxes: int | None
    audio_s: float | None
    keys: list[str]
    workloads: list[str]
    stored_bytes: int
    decoded_bytes: int | None
    memory_limit_bytes: int | None
    bad_files: list[str]
    missing_shards: list[str]
    findings: list[Finding]
