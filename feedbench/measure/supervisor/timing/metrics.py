"""Reduce a run's steps to the figures about time."""

import math
import statistics
from collections.abc import Mapping
from typing import Any

from feedbench.measure.supervisor.timing import pace
from feedbench.measure.supervisor.timing.lockstep import Lockstep, Step
from feedbench.model.result import Window

Figures = dict[str, Any]


def timing(lockstep: Lockstep, windows: Mapping[str, Window], late_import_cpu_s: float) -> Figures:
    steps = lockstep.steps
    timed = {name: steps[window.start : window.stop] for name, window in windows.items()}
    figures: Figures = {"samples": _samples(steps)}
    if steps:
        figures["first_batch_s"] = steps[0].wait_s
    if cold := [step for step in steps if step.phase == "cold"]:
        # These few steps may have lived on a buffer; the rest of the epoch shows if they did.
        drained = [step for step in steps if (step.epoch, step.phase) == (0, "drain")]
        rest = timed.get("cold_capacity") or drained
        rest_s = pace.mean(rest) if len(rest) > len(cold) / 2 else 0
        figures["cold_step_s"] = max(pace.mean(cold), rest_s)
    if "steady" in timed:
        figures |= _steady(lockstep, timed["steady"], windows["steady"].whole_epochs)
    if "capacity" in timed:
        figures |= _capacity(lockstep, timed["capacity"], windows["capacity"].cpu_s)
    if figures.get("cpu_s_per_sample") is None and "steady" in timed:
        figures["cpu_s_per_sample"] = _cpu_of_whole_run(lockstep, late_import_cpu_s)
    return figures | _tokens(steps, timed.get("steady", []), figures.get("samples_per_s"))


def _tokens(steps: list[Step], steady: list[Step], samples_per_s: float | None) -> Figures:
    counts = [step.tokens for step in steps if step.tokens]
    places = sum(each[1] for each in counts)
    if not places or not all(step.tokens for step in steady or steps):
        return {}
    tokens = sum(each[0] for each in counts)
    figures: Figures = {
        "padding_fraction": 1 - tokens / places,
        "tokens": tokens if len(counts) == len(steps) else None,
    }
    if samples_per_s and _samples(steady):
        timed = sum(step.tokens[0] for step in steady if step.tokens)
        figures["tokens_per_s"] = samples_per_s * timed / _samples(steady)
    return figures


def _samples(steps: list[Step]) -> int:
    return sum(step.samples for step in steps)


def _steady(lockstep: Lockstep, steps: list[Step], whole_epochs: bool) -> Figures:
    elapsed = pace.seconds(steps)
    durations = sorted(step.duration for step in steps)
    gap = _epoch_gap(lockstep, steps)
    training_s = elapsed
    if gap and not whole_epochs and not any(step.opens_epoch for step in steps):
        length = lockstep.restart.epoch_steps if lockstep.restart else lockstep.epoch_starts[1]
        training_s += gap * len(steps) / length
    figures = {
        "step_s": pace.mean(steps),
        "step_p95_s": durations[math.ceil(0.95 * len(durations)) - 1],
        "stall_fraction": sum(step.wait_s for step in steps) / elapsed,
        "samples_per_s": _samples(steps) / training_s,
        "epoch_gap_s": gap,
    }
    return figures | ({"cold_step_s": figures["step_s"]} if steps[0].epoch == 0 else {})


def _epoch_gap(lockstep: Lockstep, steady: list[Step]) -> float | None:
    if lockstep.restart:
        return max(0.0, lockstep.restart.seconds - pace.mean(steady))
    openers = [step for step in steady if step.opens_epoch]
    openers = openers or [step for step in lockstep.steps[1:] if step.opens_epoch]
    if not openers:
        return None
    inside = [step for step in steady if not step.opens_epoch]
    opening_s = statistics.fmean(max(lockstep.step_time, step.duration) for step in openers)
    return max(0.0, opening_s - (pace.mean(inside) if inside else lockstep.step_time))


def _capacity(lockstep: Lockstep, steps: list[Step], cpu_s: float | None) -> Figures:
    samples, elapsed = _samples(steps), pace.seconds(steps)
    if not samples or not elapsed:
        return {}
    figures = {"capacity_samples_per_s": samples / elapsed, "break_even_step_s": pace.mean(steps)}
    if cpu_s is not None:
        figures["cpu_s_per_sample"] = cpu_s / samples
        if lockstep.step_time:
            for_training = lockstep.host_share * len(steps[0].fetch_s)
            figures["cores_needed"] = cpu_s / len(steps) / lockstep.step_time + for_training
    return figures


def _cpu_of_whole_run(lockstep: Lockstep, late_import_cpu_s: float) -> float | None:
    """Return CPU time a sample over the whole run, less imports and the emulated step's Python."""
    steps = lockstep.steps
    before, after = lockstep.cpu_at_launch, lockstep.cpu_at_epoch.get(steps[-1].epoch + 1)
    if before is None or after is None or not _samples(steps):
        return None
    training = sum(step.compute_s * len(step.fetch_s) for step in steps) * lockstep.host_share
    return max(0.0, after - before - training - late_import_cpu_s) / _samples(steps)
