"""Run the checks, and gather them in one Result."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from feedbench.analysis.samples import Samples
from feedbench.analysis.speed import is_input_bound
from feedbench.diagnose import data, hot_spots
from feedbench.diagnose.experiments import Experiments
from feedbench.diagnose.growth import MemoryTrends
from feedbench.diagnose.memory import MemoryDiagnosis
from feedbench.measure.launch import Interrupted
from feedbench.measure.launcher import Launcher
from feedbench.measure.resolve import resolve
from feedbench.measure.supervisor.diagnostics import find_profiler
from feedbench.model.codes import Code
from feedbench.model.findings import Finding, gravest_first
from feedbench.model.progress import OnProgress, no_progress
from feedbench.model.result import Checked, Result
from feedbench.model.scenario import Scenario
from feedbench.pipelines.catalog import missing_packages

_CODES = {
    "growth": (
        Code.LEAK,
        Code.CACHE_GROWTH,
        Code.MEMORY_GROWTH,
        Code.ALLOCATOR_RETENTION,
        Code.BATCH_GROWTH,
    ),
    "copy-on-write": (Code.COPY_ON_WRITE,),
    "descriptors": (Code.DESCRIPTOR_LEAK,),
    "duplicates": (Code.DUPLICATES, Code.PADDING),
    "missing samples": (Code.MISSING,),
    "order": (Code.FROZEN_ORDER,),
    "augmentation": (Code.REPEATED_AUGMENTATION,),
    "speed": (Code.INPUT_BOUND, Code.EPOCH_STALL, Code.STRAGGLER),
}
_OF_ONE_LAUNCH = (Code.DUPLICATES, Code.PADDING, Code.FROZEN_ORDER, Code.MEMORY_GROWTH)


def diagnose(target: str, **options: Any) -> Result:
    """Make the launches that find leaks and wrong data. It takes the options of `run`.

    The Result's `findings` say what is wrong, and its `checks` what was and was not checked.
    """
    return run_checks(resolve(target, options), no_progress)


def run_checks(scenario: Scenario, on_progress: OnProgress) -> Result:
    with Launcher() as launcher:
        experiments = Experiments(scenario, launcher, on_progress)
        try:
            return _diagnose(experiments)
        except Interrupted as stopped:
            raise Interrupted(replace(stopped.result, kind="diagnose")) from None


def _diagnose(experiments: Experiments) -> Result:
    first = experiments.first.result
    result = first if first.status == "failed" else experiments.timed
    memory = MemoryDiagnosis(experiments, result.metrics.samples_per_s)
    found = list(memory.findings())
    delivered = Samples(experiments.first)
    found += filter(None, data.findings(experiments, delivered, found))
    found += filter(None, _hot_spots(experiments, result))
    own = [each for each in result.findings if each.code not in _OF_ONE_LAUNCH]
    cause = own[:1] if result.status == "failed" else []
    findings = cause + gravest_first(found + own[len(cause) :])
    fullest = max(first.metrics, result.metrics, key=lambda each: each.peak_memory_bytes or 0)
    return replace(
        result,
        kind="diagnose",
        metrics=replace(
            result.metrics,
            peak_memory_bytes=fullest.peak_memory_bytes,
            baseline_memory_bytes=fullest.baseline_memory_bytes,
            added_memory_bytes=fullest.added_memory_bytes,
        ),
        series=replace(
            result.series,
            processes=first.series.processes,
            epoch_starts_s=first.series.epoch_starts_s,
        ),
        findings=findings,
        checks=list(_checks(findings, _gaps(experiments, memory.trends, delivered, result))),
    )


def _hot_spots(experiments: Experiments, result: Result) -> Iterator[Finding | None]:
    if result.status != "ok" or not is_input_bound(result):
        return
    if reader := result.scenario.reader:
        if not missing_packages("cv2"):  # The workload's own code needs it, and tf.data does not.
            seconds = experiments.launcher.stage(experiments.scenario).time_stages()
            yield hot_spots.stages(seconds, reader)
        return
    if [*result.environment.frameworks] == ["tensorflow"]:
        message = "py-spy cannot see into tf.data's ops. TensorFlow's profiler shows the slowest."
        yield Finding(Code.NOT_CHECKED, "info", message)
        return
    found = hot_spots.functions(experiments.profiled().stacks or "") if find_profiler() else None
    why = (
        "py-spy could not attach; a container needs --cap-add SYS_PTRACE"
        if find_profiler()
        else "run pip install py-spy"
    )
    yield found or Finding(Code.NOT_CHECKED, "info", f"For the loader's hottest functions, {why}.")


def _gaps(
    experiments: Experiments, trends: MemoryTrends, delivered: Samples, result: Result
) -> dict[str, str]:
    """Why each check that could not be made was not."""
    gaps: dict[str, str] = {}
    if not trends.can_fit:
        gaps |= dict.fromkeys(
            ("growth", "copy-on-write", "descriptors"),
            "too few steps in an epoch; ten take more data, or a smaller batch",
        )
    elif len(trends.epochs) < 2:
        gaps["growth"] = "nothing grew, but only the start of one epoch was seen"
    of_data = ("duplicates", "missing samples", "order", "augmentation")
    if not delivered.are_known:
        gaps |= dict.fromkeys(
            of_data, "the batches have no ids (--id-key), and their content is too alike"
        )
    elif not delivered.whole:
        gaps |= dict.fromkeys(of_data, "no whole epoch was seen; use less data, or --epochs 3")
    elif delivered.whole < 2:
        gaps |= dict.fromkeys(of_data[2:], "only one whole epoch was seen; use --epochs 3")
    elif not delivered.has_ids and not delivered.content_repeats:
        gaps |= dict.fromkeys(
            of_data, "the batches have no ids (--id-key), and their content changes"
        )
    elif experiments.alone_failed:
        gaps["missing samples"] = "the launch on one rank did not finish an epoch"
    if result.metrics.step_s is None:
        gaps["speed"] = "no step was timed"
    return gaps


def _checks(findings: list[Finding], gaps: dict[str, str]) -> Iterator[Checked]:
    for name, codes in _CODES.items():
        if found := [each.code for each in findings if each.code in codes]:
            yield Checked(name, "found", ", ".join(found))
        elif name in gaps:
            yield Checked(name, "not-checked", gaps[name])
        else:
            yield Checked(name, "passed")
