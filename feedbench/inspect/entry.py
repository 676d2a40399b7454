"""Find what a dataset holds, which of it is bad, and its decoded size. Runs in the command."""

import os
from pathlib import Path

from feedbench.datasets.errors import BadFileError, DatasetError
from feedbench.datasets.findings import source_findings
from feedbench.model.errors import UsageError
from feedbench.model.findings import Finding
from feedbench.model.progress import OnProgress, Progress
from feedbench.model.stored import Stored
from feedbench.pipelines.catalog import DATA_NEEDS, WORKLOADS, missing_packages, package_of
from feedbench.system import host
from feedbench.system.logs import tolerate
from feedbench.system.scratch import Scratch

_SAMPLES_FOR_KEYS = 64


class Inspection(Stored, frozen=True, kw_only=True):
    """What a dataset holds. `samples` and the sizes after it count only what can be read."""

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


def inspect(path: str, on_progress: OnProgress) -> Inspection:
    if missing := missing_packages(*DATA_NEEDS):
        raise UsageError(f"inspect needs more packages. Run: pip install {' '.join(missing)}")
    try:
        with Scratch() as scratch:
            return _inspect(path, Path(scratch), on_progress)
    except DatasetError as error:
        raise UsageError(str(error)) from None
    except ModuleNotFoundError as error:
        package = package_of(str(error.name))
        raise UsageError(f"{path} needs a package. Run: pip install {package}") from None


def _inspect(path: str, scratch: Path, on_progress: OnProgress) -> Inspection:
    from feedbench.datasets import survey
    from feedbench.datasets.detect import open_source
    from feedbench.datasets.source import Dataset

    on_progress(Progress("index"))
    source = open_source(path, scratch)
    dataset = Dataset(source)
    totals = survey.totals(
        dataset, lambda done: None if done % 50 else on_progress(Progress("inspect", done))
    )
    keys: dict[str, None] = {}
    fields: set[str] = set()
    for row in range(min(len(source), _SAMPLES_FOR_KEYS)):
        with tolerate(BadFileError):
            fields |= dataset.apply(set, row)
            keys |= dict.fromkeys(source.keys(row))
    return Inspection(
        path=path,
        format=source.format,
        samples=totals.samples,
        classes=len(source.classes or totals.labels) or None,
        class_names=source.classes,
        boxes=totals.boxes if "boxes" in fields else None,
        audio_s=totals.audio_s if "audio" in fields else None,
        keys=list(keys),
        workloads=[name for name, workload in WORKLOADS.items() if fields >= set(workload.fields)],
        stored_bytes=sum(map(os.path.getsize, filter(os.path.isfile, source.files()))),
        decoded_bytes=totals.decoded_bytes or None,
        memory_limit_bytes=host.describe().memory_limit_bytes,
        bad_files=source.damage + totals.faults,
        missing_shards=source.missing,
        findings=source_findings(source),
    )
