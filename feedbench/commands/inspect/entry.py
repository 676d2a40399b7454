"""Find what a dataset holds, which of it is bad, and its decoded size."""

from pathlib import Path
from typing import TYPE_CHECKING

from feedbench.datasets.errors import DatasetError, StoreError
from feedbench.datasets.index.findings import source_findings
from feedbench.model.credentials import redacted
from feedbench.model.errors import UsageError
from feedbench.model.files.stored import Stored
from feedbench.model.findings import Finding
from feedbench.model.progress import OnProgress, Progress
from feedbench.pipelines.catalog import DATA_NEEDS, missing_packages, package_of
from feedbench.system import host
from feedbench.system.scratch import Scratch

if TYPE_CHECKING:
    from feedbench.datasets.index.found import Hints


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
    tokens: int | None = None
    tokenizer: str | None = None
    videos: int | None = None
    frames: dict[str, int] | None = None  # Of each video, by its path in the dataset.
    split: str | None = None


def inspect(
    path: str,
    on_progress: OnProgress,
    field: list[str] | None = None,
    data_root: str | None = None,
    split: str | None = None,
) -> Inspection:
    if missing := missing_packages(*DATA_NEEDS):
        raise UsageError(f"inspect needs more packages. Run: pip install {' '.join(missing)}")
    from feedbench.pipelines.prepare import hints_of

    options = {"field": field, "data_root": data_root, "split": split}
    try:
        with Scratch() as scratch:
            return _inspect(path, Path(scratch), hints_of(options, on_progress=on_progress))
    except (DatasetError, StoreError) as error:
        raise UsageError(str(error)) from None
    except ModuleNotFoundError as error:
        package = package_of(str(error.name))
        raise UsageError(f"{path} needs a package. Run: pip install {package}") from None


def _inspect(path: str, scratch: Path, hints: "Hints") -> Inspection:
    from feedbench.datasets.codecs import tokens
    from feedbench.datasets.index import survey
    from feedbench.datasets.index.detect import open_source
    from feedbench.datasets.source import Dataset
    from feedbench.datasets.stores import files
    from feedbench.pipelines.fitting import contents_of

    hints.on_progress(Progress("index"))
    source = open_source(path, scratch, hints=hints)
    dataset = Dataset(source)
    contents = contents_of(source)
    can_count = contents.has_text and not missing_packages("tokenizers")
    if tokenizer := tokens.tokenizer_beside(source) if can_count else None:
        tokens.loaded(tokenizer)  # A broken one must fail here, and not on every sample.
    totals = survey.totals(dataset, tokenizer, hints.on_progress)
    frames = source.frames_by_file() if hasattr(source, "frames_by_file") else None
    return Inspection(
        path=redacted(path),
        format=source.format,
        samples=totals.samples,
        classes=len(source.classes or totals.labels) or None,
        class_names=source.classes,
        boxes=totals.boxes if "boxes" in contents.fields else None,
        audio_s=totals.audio_s if "audio" in contents.fields else None,
        keys=contents.keys,
        workloads=contents.workloads,
        stored_bytes=sum(each.size for each in files.stats(source.files())),
        decoded_bytes=totals.decoded_bytes or None,
        memory_limit_bytes=host.describe().memory_limit_bytes,
        bad_files=source.damage + totals.faults,
        missing_shards=source.missing,
        findings=source_findings(source),
        tokens=totals.tokens or None,
        tokenizer=tokenizer,
        videos=frames and len(frames),
        frames=frames,
        split=source.split.name if source.split else None,
    )
