"""Get a scenario's data ready, and work out what its loader is to be given."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from feedbench import units
from feedbench.datasets import listing
from feedbench.datasets.errors import DatasetError
from feedbench.errors import UsageError
from feedbench.measure import host
from feedbench.measure.launch import Job, Progress
from feedbench.pipelines.catalog import WORKLOADS
from feedbench.pipelines.sharding import Shard
from feedbench.result import Environment, Finding, Storage
from feedbench.scenario import Scenario

_MAX_DEFAULT_WORKERS = 8
_DEFAULT_EPOCH_STEPS = 16
_MAX_FILES_CHECKED = 200_000
_NAMED_IN_MESSAGE = 5
_NAMED_IN_EVIDENCE = 1000

OnProgress = Callable[[Progress], None]


def stage(scenario: Scenario, scratch: str, on_progress: OnProgress) -> tuple[Job, list[Finding]]:
    """An `error` among the findings means that the job must not be launched."""
    environment = host.describe()
    workload = WORKLOADS[scenario.workload]
    defaults = _defaults(scenario, environment)
    common = {name: getattr(scenario, name) for name in (*defaults, "data", "samples")}
    explicit = {name: value for name, value in common.items() if value is not None}
    findings: list[Finding] = []
    storage = Storage()
    try:
        if scenario.reader:
            arguments = defaults | explicit
            scenario, storage, findings = _index(scenario, arguments, scratch, on_progress)
            explicit |= {"data": str(Path(scratch, "index")), "samples": scenario.samples}
        if scenario.cold:
            _evict(scenario)
    except DatasetError as error:
        raise UsageError(f"--data: {error}") from None
    storage = replace(storage, file_system=scenario.data and host.file_system(scenario.data))
    job = Job(
        scenario,
        replace(environment, storage=storage),
        explicit | scenario.settings,
        defaults,
        (workload.batch_size, workload.step_time, workload.step_source),
        scratch,
    )
    return job, findings


def default_data(scenario: Scenario, on_progress: OnProgress) -> str:
    try:
        from feedbench.datasets import cache, photos
    except ImportError as error:
        raise UsageError(
            f"generating the default data needs {error.name}. "
            "Give --data, or run: pip install pillow simplejpeg"
        ) from None

    def generate(folder: Path) -> None:
        on_progress(Progress("generate"))
        photos.generate(folder)

    try:
        version = WORKLOADS[scenario.workload].version
        return str(cache.generated(f"{scenario.workload}-v{version}", generate))
    except DatasetError as error:
        raise UsageError(str(error)) from None


def _defaults(scenario: Scenario, environment: Environment) -> dict[str, Any]:
    most = _MAX_DEFAULT_WORKERS * scenario.gpus // scenario.ranks
    workers = min(most, max(1, round(environment.usable_cpus / scenario.ranks)))
    return {"batch_size": WORKLOADS[scenario.workload].batch_size, "workers": workers, "seed": 0}


def _index(
    scenario: Scenario, arguments: dict[str, Any], scratch: str, on_progress: OnProgress
) -> tuple[Scenario, Storage, list[Finding]]:
    """List the dataset once, here, so that every rank maps the same index."""
    from feedbench.datasets.image_folder import ImageFolder

    data = scenario.data or default_data(scenario, on_progress)
    on_progress(Progress("index"))
    folder = ImageFolder.open(data)
    findings = []
    checked = scenario.skip_bad or len(folder) <= _MAX_FILES_CHECKED
    if checked and (faults := folder.faults(thorough=scenario.skip_bad)):
        skipped = scenario.skip_bad and len(faults) < len(folder)
        findings.append(_bad_files(list(faults.values()), len(folder), skipped))
        if skipped:
            folder = folder.select(np.delete(np.arange(len(folder)), list(faults)))
    samples = scenario.samples or len(folder)
    if not scenario.samples and not scenario.data:
        samples = max(samples, _DEFAULT_EPOCH_STEPS * arguments["batch_size"] * scenario.gpus)
    Shard(samples, 0, scenario.ranks, arguments["batch_size"], 0)  # Refuses too few samples.
    storage = Storage(files=len(folder), classes=len(folder.classes))
    if samples < len(folder):
        # Files are in class order, so the first ones would not stand for the rest.
        chosen = np.random.default_rng(arguments["seed"]).choice(
            len(folder), samples, replace=False
        )
        folder = folder.select(np.sort(chosen))
    folder.save(Path(scratch, "index"))
    return replace(scenario, data=data, samples=samples), storage, findings


def _bad_files(faults: list[str], total: int, skipped: bool) -> Finding:
    named = "".join(f"\n  {fault}" for fault in faults[:_NAMED_IN_MESSAGE])
    if len(faults) > _NAMED_IN_MESSAGE:
        named += f"\n  and {len(faults) - _NAMED_IN_MESSAGE:,} more"
    outcome = "Skipped, as asked." if skipped else "Mend or remove them, or pass --skip-bad."
    return Finding(
        "bad-file",
        "warning" if skipped else "error",
        f"{len(faults):,} of {units.counted(total, 'file')} cannot be read. {outcome}{named}",
        {"count": len(faults), "files": faults[:_NAMED_IN_EVIDENCE]},
    )


def _evict(scenario: Scenario) -> None:
    if not scenario.data:
        raise UsageError("--cold evicts the files that --data names, so it needs --data")
    if not hasattr(os, "posix_fadvise"):
        raise UsageError("--cold needs posix_fadvise, which this system lacks")
    listing.evict(scenario.data)
