"""Put what a session observed into a Result."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from feedbench.measure import metrics
from feedbench.measure.launch import Job
from feedbench.measure.lockstep import Lockstep, Step
from feedbench.measure.protocol import Imported
from feedbench.measure.sampler import Sampler
from feedbench.result import Finding, MemorySeries, Metrics, Result, Series, StepSeries, Window
from feedbench.scenario import LOADER_OPTIONS, Scenario

# The kernel counts a process's reads from block devices, and not from every other kind.
_COUNTED = ("ext", "xfs", "btrfs", "f2fs", "overlay", "tmpfs", "vfat", "exfat", "squashfs")

_ASSUMED_SIZE = Finding(
    "assumed-batch-size",
    "warning",
    "The samples in a batch could not be counted, so every rate assumes the workload's batch size. "
    "Give the function a batch_size parameter, or its batches an id field.",
)


@dataclass(frozen=True)
class Observed:
    started: float
    lockstep: Lockstep
    windows: dict[str, Window]
    sampler: Sampler
    imported: Mapping[int, Imported]
    reads: tuple[tuple[int, int] | None, tuple[int, int] | None]


def batch_size(job: Job, imported: Mapping[int, Imported], first: Step) -> int:
    """What the loader declares, or else what it first delivered."""
    declared = imported[0].arguments.get("batch_size")
    if isinstance(declared, int) and declared > 0:
        return declared
    return max(1, round(first.samples / job.scenario.gpus))


def step_time(job: Job, batch_size: int) -> tuple[float, str]:
    """The emulated step, and where it comes from."""
    if job.scenario.step_time is not None:
        return job.scenario.step_time, job.scenario.step_time_source
    published_size, seconds, source = job.step_time_for
    if batch_size == published_size:
        return seconds, source
    scaled = round(seconds * batch_size / published_size, 9)
    origin = "" if source == "assumed" else f", {source}"
    return scaled, f"assumed: scaled from {published_size} samples in {seconds} s{origin}"


def result(job: Job, observed: Observed, findings: list[Finding]) -> Result:
    ranks = observed.imported.values()
    baselines = [rank.baseline_bytes for rank in ranks if rank.baseline_bytes is not None]
    baseline = sum(baselines) if len(baselines) == job.scenario.ranks else None
    late_import_cpu_s = sum(rank.late_import_cpu_s for rank in ranks)
    storage, from_storage = job.environment.storage, None
    before, after = observed.reads
    if before and after and (storage.file_system or "ext").startswith(_COUNTED):
        read, from_storage = (max(0, end - start) for start, end in zip(before, after, strict=True))
        storage = replace(storage, page_cache_served=from_storage <= 0.02 * read)
    frameworks = {name: build for rank in ranks for name, build in rank.frameworks.items()}
    peak = observed.sampler.peak and max(observed.sampler.peak, baseline or 0)
    return Result(
        status="failed" if findings else "ok",
        scenario=_in_effect(job, observed),
        environment=replace(job.environment, frameworks=frameworks, storage=storage),
        metrics=Metrics(
            **metrics.timing(observed.lockstep, observed.windows, late_import_cpu_s),
            peak_memory_bytes=peak,
            baseline_memory_bytes=baseline,
            added_memory_bytes=peak - baseline if peak and baseline else None,
            storage_read_bytes=from_storage,
        ),
        series=_series(observed),
        findings=findings + [_ASSUMED_SIZE] * observed.lockstep.size_is_assumed,
    )


def _in_effect(job: Job, observed: Observed) -> Scenario:
    scenario = replace(job.scenario, memory_limit=observed.sampler.limit)
    if 0 not in observed.imported:
        return scenario
    settings = dict(observed.imported[0].arguments)
    if scenario.reader:
        settings["data"] = scenario.data  # The reader itself was given the index of it.
        del settings["workload"]
    for name in LOADER_OPTIONS:
        # A default of another type, such as batch_size="auto", stays among the settings.
        if type(settings.get(name)) is (str if name == "data" else int):
            scenario = replace(scenario, **{name: settings.pop(name)})
    scenario = replace(scenario, settings=settings)
    if steps := observed.lockstep.steps:
        size = batch_size(job, observed.imported, steps[0])
        seconds, source = step_time(job, size)
        scenario = replace(scenario, batch_size=size, step_time=seconds, step_time_source=source)
    return scenario


def _series(observed: Observed) -> Series:
    steps, readings = observed.lockstep.steps, list(observed.sampler.readings)
    steady = observed.windows.get("steady", Window(0, 0))
    fetches = zip(*(step.fetch_s for step in steps[steady.start : steady.stop]), strict=True)
    return Series(
        StepSeries(
            time_s=[round(step.started - observed.started, 6) for step in steps],
            phase=[step.phase for step in steps],
            epoch=[step.epoch for step in steps],
            step_s=[round(step.duration, 7) for step in steps],
            wait_s=[round(step.wait_s, 7) for step in steps],
            samples=[step.samples for step in steps],
        ),
        MemorySeries(
            time_s=[round(reading.at - observed.started, 3) for reading in readings],
            total_bytes=[reading.total for reading in readings],
            shared_bytes=[reading.shared for reading in readings],
            file_bytes=[reading.file for reading in readings],
            processes=[reading.processes for reading in readings],
        ),
        observed.windows,
        [statistics.fmean(rank) for rank in fetches],
    )
