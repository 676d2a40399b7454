"""A Result in words: the verdict, the figures and how they were taken. Every format shows these."""

import math

from feedbench.analysis.speed import is_input_bound
from feedbench.result import Result
from feedbench.scenario import Scenario
from feedbench.units import counted, duration, size

Rows = list[tuple[str, str]]


def headline(result: Result) -> str:
    metrics, scenario = result.metrics, result.scenario
    if result.status == "failed":
        cause = result.findings[0]
        return f"Failed ({cause.code}): {cause.message.splitlines()[0]}"
    if metrics.step_s is None:
        return f"No verdict: {counted(len(result.series.steps.step_s), 'step')} cannot be timed."
    if not scenario.step_time:
        return f"With no compute, a step takes {duration(metrics.step_s)} on this host."
    verdict = "Input-bound" if is_input_bound(result) else "Fed"
    parts = [
        f"{verdict} at a {duration(scenario.step_time)} step on this host: "
        f"steps take {duration(metrics.step_s)}"
    ]
    if metrics.break_even_step_s is not None:
        parts.append(f"break-even step {duration(metrics.break_even_step_s)}")
    if metrics.cores_needed is not None:
        cores = max(1, math.ceil(metrics.cores_needed))
        need = "needs" if scenario.gpus == 1 else "need"
        parts.append(f"{counted(scenario.gpus, 'GPU')} {need} at least {counted(cores, 'core')}")
    return "; ".join(parts) + "."


def figures(result: Result) -> Rows:
    m = result.metrics
    rows = []
    if m.step_s is not None and m.step_p95_s is not None:
        spread = (
            f"95th percentile {duration(m.step_p95_s)}, {m.stall_fraction:.0%} waiting for data"
        )
        rows.append(("step", f"{duration(m.step_s)} ({spread})"))
    for label, rate in (("training", m.samples_per_s), ("capacity", m.capacity_samples_per_s)):
        if rate is not None:
            rows.append((label, f"{rate:,.{0 if rate >= 100 else 1}f} samples/s"))
        elif label == "capacity" and result.status == "ok":
            rows.append((label, "not measured: run without --epochs, or with more of them"))
    times = {
        "CPU a sample": m.cpu_s_per_sample,
        "first batch": m.first_batch_s,
        "cold step": m.cold_step_s,
        "epoch gap": m.epoch_gap_s,
    }
    rows += [(label, duration(value)) for label, value in times.items() if value is not None]
    if m.samples is not None:
        rows.append(("delivered", counted(m.samples, "sample")))
    if m.peak_memory_bytes is not None:
        memory = size(m.peak_memory_bytes)
        if m.baseline_memory_bytes is not None and m.added_memory_bytes is not None:
            above = size(m.added_memory_bytes)
            memory += f" ({above} above the {size(m.baseline_memory_bytes)} after imports)"
        rows.append(("peak memory", memory))
    elif result.status == "ok":
        rows.append(("memory, CPU", "unavailable: they are read from Linux's /proc"))
    return rows


def conditions(result: Result) -> Rows:
    scenario, host = result.scenario, result.environment
    values = {"batch_size": scenario.batch_size, "workers": scenario.workers} | scenario.settings
    given = [f"{name}={value}" for name, value in values.items() if value is not None]
    builds = [f"{name} {build['version']}" for name, build in host.frameworks.items()]
    machine = [counted(host.usable_cpus, "usable core"), host.cpu_model or "", *builds]
    rows = [
        ("loader", scenario.target + (f" ({', '.join(given)})" if given else "")),
        (
            "workload",
            f"{scenario.workload}, version {scenario.workload_version}" if scenario.reader else "",
        ),
        ("data", _data(result)),
        ("device", f"{counted(scenario.gpus, f'{scenario.device} GPU')}, {device(scenario)}"),
        ("timed", _timed(result)),
        ("host", ", ".join(filter(None, machine))),
    ]
    return [row for row in rows if row[1]]


def device(scenario: Scenario) -> str:
    words = f"{scenario.feed} feed"
    if scenario.step_time is not None:
        words += f", {duration(scenario.step_time)} a step ({scenario.step_time_source})"
    if scenario.host_share:
        words += f", {scenario.host_share:.0%} of it assumed to be Python on the host"
    return words


def _data(result: Result) -> str:
    scenario, storage = result.scenario, result.environment.storage
    parts = [scenario.data or ""]
    if storage.stored_samples is not None:
        parts.append(f"{storage.format} of {counted(storage.stored_samples, 'sample')}")
    if storage.classes is not None:
        parts.append(counted(storage.classes, "class"))
    if scenario.samples is not None:
        parts.append(f"{scenario.samples:,} an epoch")
    if scenario.data and storage.page_cache_served:
        parts.append("served by the page cache")
    elif scenario.data and (read := result.metrics.storage_read_bytes) is not None:
        parts.append(f"{size(read)} read from {storage.file_system}")
    return ", ".join(filter(None, parts))


def _timed(result: Result) -> str:
    window = result.series.windows.get("steady")
    if not window:
        return ""
    steps = counted(window.stop - window.start, "step")
    if window.whole_epochs:
        return f"{steps} of whole warm epochs, boundaries included"
    if result.series.steps.epoch[window.start] == 0:
        return f"{steps} inside the first epoch, so a cache would still be cold"
    return f"{steps} inside a warm epoch"
