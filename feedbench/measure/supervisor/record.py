"""Put what a session observed into a Result."""

import dataclasses
import statistics
from collections.abc import Mapping

from msgspec.structs import replace

from feedbench.measure.protocol import Imported, Repeated
from feedbench.measure.spec import LaunchSpec
from feedbench.measure.supervisor.sampler import Sampler, memory_series
from feedbench.measure.supervisor.timing import metrics
from feedbench.measure.supervisor.timing.lockstep import Lockstep, Step
from feedbench.model.codes import Code
from feedbench.model.findings import Finding
from feedbench.model.result import (
    Host,
    Metrics,
    ProcessSeries,
    Result,
    Series,
    StepSeries,
    Training,
    Window,
)
from feedbench.model.scenario import LOADER_OPTIONS, Scenario
from feedbench.pipelines.catalog import WORKLOADS
from feedbench.system.memory import Reading

# The kernel counts a process's reads from block devices, and not from every other kind.
_COUNTED = ("ext", "xfs", "btrfs", "f2fs", "overlay", "tmpfs", "vfat", "exfat", "squashfs")
_LAST_LOSSES = 8
_MOST_POINTS, _MOST_PROCESSES, _MOST_EPOCHS = 500, 64, 200

_ASSUMED_SIZE = Finding(
    Code.ASSUMED_BATCH_SIZE,
    "warning",
    "The samples in a batch could not be counted, so every rate assumes the workload's batch size. "
    "Give the function a batch_size parameter, or its batches an id field.",
)


@dataclasses.dataclass(frozen=True)
class Observed:
    """`started` is on this host's clock, and the steps on one that is `ahead_s` ahead of it."""

    started: float
    ahead_s: float
    lockstep: Lockstep
    windows: dict[str, Window]
    sampler: Sampler
    imported: Mapping[int, Imported]
    hosts: list[Host]
    repeats: list[list[Repeated]]
    rank_of_pid: dict[int, int]


def batch_size(spec: LaunchSpec, imported: Mapping[int, Imported], first: Step) -> int:
    """What the loader declares, or else what it first delivered."""
    declared = imported[min(imported)].arguments.get("batch_size")
    if isinstance(declared, int) and declared > 0:
        return declared
    return max(1, round(first.samples / spec.scenario.all_gpus))


def step_time(spec: LaunchSpec, batch_size: int) -> tuple[float, str]:
    """The emulated step, and where it comes from."""
    if spec.scenario.step_time is not None:
        return spec.scenario.step_time, spec.scenario.step_time_source
    workload = WORKLOADS[spec.scenario.workload]
    published_size, seconds, source = workload.batch_size, workload.step_time, workload.step_source
    if batch_size == published_size:
        return seconds, source
    scaled = round(seconds * batch_size / published_size, 9)
    origin = "" if source == "assumed" else f", {source}"
    return scaled, f"assumed: scaled from {published_size} samples in {seconds} s{origin}"


def cached_step(ranks: list[Repeated]) -> tuple[float, float]:
    """A real step with no loader, and the host's share of it."""
    step_s = statistics.fmean(rank.step_s for rank in ranks)
    return step_s, min(1.0, statistics.fmean(rank.host_s for rank in ranks) / step_s)


def result(spec: LaunchSpec, observed: Observed, findings: list[Finding]) -> Result:
    ranks, hosts = observed.imported.values(), observed.hosts
    frameworks = {name: build for rank in ranks for name, build in rank.frameworks.items()}
    environment = replace(spec.environment, frameworks=frameworks)
    if findings and findings[0].code == Code.CPU_FALLBACK:
        return Result(
            status="failed", scenario=spec.scenario, environment=environment, findings=findings
        )
    from_storage = None
    counted = (environment.storage.file_system or "ext").startswith(_COUNTED)
    if counted and all(host.read_bytes is not None for host in hosts):
        from_storage = sum(host.storage_read_bytes or 0 for host in hosts)
        served = from_storage <= 0.02 * sum(host.read_bytes or 0 for host in hosts)
        environment = replace(
            environment, storage=replace(environment.storage, page_cache_served=served)
        )
    fullest = max(hosts, key=lambda host: host.peak_memory_bytes or 0)
    peak, baseline = fullest.peak_memory_bytes, fullest.baseline_memory_bytes
    late_import_cpu_s = sum(rank.late_import_cpu_s for rank in ranks) * spec.scenario.hosts
    timing = metrics.timing(observed.lockstep, observed.windows, late_import_cpu_s)
    hosts = _with_fetch_times(spec, observed)
    timed = [host for host in hosts if host.fetch_s is not None and len(hosts) > 1]
    return Result(
        status="failed" if findings else "ok",
        scenario=_in_effect(spec, observed),
        environment=environment,
        metrics=Metrics(
            **timing
            | _on_real_devices(observed, timing.get("step_s"), "capacity" in observed.windows),
            peak_memory_bytes=peak,
            baseline_memory_bytes=baseline,
            added_memory_bytes=peak - baseline if peak and baseline else None,
            storage_read_bytes=from_storage,
        ),
        series=_series(observed),
        findings=findings + [_ASSUMED_SIZE] * observed.lockstep.size_is_assumed,
        hosts=hosts,
        slowest_host=max(timed, key=lambda host: host.fetch_s or 0).index if timed else None,
        training=_training(observed),
    )


def _with_fetch_times(spec: LaunchSpec, observed: Observed) -> list[Host]:
    """From the drain if there was one: a host that keeps up does not wait in steady steps."""
    window, ranks = observed.windows.get("capacity"), spec.scenario.ranks
    steps = observed.lockstep.steps[slice(window.start, window.stop) if window else slice(1, None)]
    means = [statistics.fmean(rank) for rank in zip(*(step.fetch_s for step in steps), strict=True)]
    return [
        replace(host, fetch_s=max(means[host.index * ranks :][:ranks], default=None))
        for host in observed.hosts
    ]


def _on_real_devices(observed: Observed, step_s: float | None, drained: bool) -> metrics.Figures:
    if not observed.repeats:
        return {}
    gpus = [gpu for host in observed.hosts for gpu in host.gpus]
    shares = [gpu.utilization for gpu in gpus if gpu.utilization is not None]
    sizes = [gpu.peak_memory_bytes for gpu in gpus if gpu.peak_memory_bytes is not None]
    cached_s = observed.lockstep.step_time
    figures = {
        "cached_step_s": cached_s,
        "loader_cost_s": None if step_s is None else step_s - cached_s,
        "device_utilization": statistics.fmean(shares) if shares else None,
        "peak_device_memory_bytes": max(sizes, default=None),
    }
    # Only a drain shows the loader's CPU time apart from the model's.
    return figures if drained else figures | {"cpu_s_per_sample": None}


def _training(observed: Observed) -> Training | None:
    if not observed.repeats:
        return None
    ranks = observed.repeats[-1]
    checksums = [each for rank in ranks for each in rank.checksums]
    first = [rank.first_loss for rank in observed.repeats[0] if rank.first_loss is not None]
    last = [step.loss for step in observed.lockstep.steps if step.loss is not None][-_LAST_LOSSES:]
    return Training(
        framework=ranks[0].framework,
        strategy=ranks[0].strategy,
        model=ranks[0].model,
        first_loss=statistics.fmean(first) if first else None,
        last_loss=statistics.fmean(last) if last else None,
        replicas=len(checksums) or None,
        replicas_agree=len(set(checksums)) == 1 if checksums else None,
    )


def _in_effect(spec: LaunchSpec, observed: Observed) -> Scenario:
    scenario = dataclasses.replace(spec.scenario, memory_limit=observed.sampler.limit)
    if not observed.imported:
        return scenario
    settings = dict(observed.imported[min(observed.imported)].arguments)
    if scenario.reader:
        settings["data"] = scenario.data  # The reader itself was given the index of it.
        del settings["workload"]
    for name in LOADER_OPTIONS:
        # A default of another type, such as batch_size="auto", stays among the settings.
        if type(settings.get(name)) is (str if name == "data" else int):
            scenario = dataclasses.replace(scenario, **{name: settings.pop(name)})
    scenario = dataclasses.replace(scenario, settings=settings)
    if steps := observed.lockstep.steps:
        size = batch_size(spec, observed.imported, steps[0])
        scenario = dataclasses.replace(scenario, batch_size=size)
        if scenario.device == "emulated":
            seconds, source = step_time(spec, size)
            scenario = dataclasses.replace(scenario, step_time=seconds, step_time_source=source)
    if observed.repeats:
        seconds, share = cached_step(observed.repeats[-1])
        source = "measured on one cached batch"
        scenario = dataclasses.replace(
            scenario, step_time=seconds, step_time_source=source, host_share=share
        )
    return scenario


def _series(observed: Observed) -> Series:
    steps, readings = observed.lockstep.steps, list(observed.sampler.readings)
    steady = observed.windows.get("steady", Window(0, 0))
    fetches = zip(*(step.fetch_s for step in steps[steady.start : steady.stop]), strict=True)
    return Series(
        StepSeries(
            time_s=[round(step.started - observed.ahead_s - observed.started, 6) for step in steps],
            phase=[step.phase for step in steps],
            epoch=[step.epoch for step in steps],
            step_s=[round(step.duration, 7) for step in steps],
            wait_s=[round(step.wait_s, 7) for step in steps],
            samples=[step.samples for step in steps],
            loss=[step.loss for step in steps] if observed.repeats else [],
        ),
        memory_series(readings, observed.started),
        observed.windows,
        [statistics.fmean(rank) for rank in fetches],
        _processes(observed, readings),
        [round(s.started - observed.ahead_s - observed.started, 3) for s in steps if s.opens_epoch][
            :_MOST_EPOCHS
        ],
    )


def _processes(observed: Observed, readings: list[Reading]) -> list[ProcessSeries]:
    """The ranks, and the workers that grew largest."""
    found: dict[int, ProcessSeries] = {}
    ranks = observed.rank_of_pid
    for reading in readings[:: 1 + len(readings) // _MOST_POINTS]:
        for pid, (size, _) in reading.by_process.items():
            name = f"rank {ranks[pid]}" if pid in ranks else "worker"
            series = found.get(pid) or found.setdefault(pid, ProcessSeries(pid, name, [], []))
            series.time_s.append(round(reading.at - observed.started, 3))
            series.bytes.append(size)
    largest = sorted(found.values(), key=lambda each: (each.pid not in ranks, -max(each.bytes)))
    return sorted(largest[:_MOST_PROCESSES], key=lambda each: each.time_s[0])
