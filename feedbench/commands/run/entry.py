"""Launch a loader once, and add that launch's findings. Runs in the command's process."""

import dataclasses
from typing import Any, NamedTuple

from msgspec.structs import replace

from feedbench.analysis import stages
from feedbench.analysis.one_launch import launch_findings
from feedbench.analysis.speed import is_input_bound
from feedbench.analysis.training import training_findings
from feedbench.experiment.sizing import size_host as size_host  # `tune` forecasts too.
from feedbench.measure.launch import Interrupted, Launch
from feedbench.measure.launcher import Launcher
from feedbench.measure.protocol import Diagnostics
from feedbench.measure.resolve import resolve
from feedbench.measure.spec import DEFAULT_ENV, LaunchEnv
from feedbench.model.codes import Code
from feedbench.model.evidence import Evidence
from feedbench.model.findings import INTERRUPTED, Finding
from feedbench.model.forecast import PlannedHost, parse_host
from feedbench.model.progress import OnProgress, no_progress
from feedbench.model.result import Result, Stage
from feedbench.model.scenario import Scenario
from feedbench.model.tasks import Task
from feedbench.pipelines.catalog import READERS, missing_packages

EMULATED: dict[str, Any] = {"device": "emulated", "step": None, "model": None}
PROFILE = Diagnostics(3.0, profile=True)


def run(target: str, **options: Any) -> Result:
    """Measure one loader, such as `"torch"` or `"loader.py:build"`.

    The options are those of `feedbench run`, with underscores: `gpus=4, step_time=0.1,
    set={"size": 224}`. A wrong one raises `UsageError`. A run that fails is returned, with
    `status == "failed"` and a finding that says why.
    """
    host = options.pop("host", None)
    scenario, planned = resolve(target, options), None if host is None else parse_host(host)
    with Launcher() as launcher:
        return measure_for(planned, launcher, scenario, no_progress)


def measure_for(
    host: PlannedHost | None, launcher: Launcher, scenario: Scenario, on_progress: OnProgress
) -> Result:
    """Measure the scenario. For another host, measure one GPU here and forecast the rest."""
    if not host:
        return measure(launcher, scenario, on_progress)
    result = measure(launcher, dataclasses.replace(scenario, gpus=1), on_progress)
    if result.status == "failed":
        return result
    if scenario.device != "emulated":
        used = result.scenario
        step: dict[str, Any] = {"step_time": used.step_time, "host_share": used.host_share}
        scenario = dataclasses.replace(scenario, **EMULATED | step)
    try:
        found = size_host(launcher, scenario, host, on_progress)
    except KeyboardInterrupt:
        findings = [INTERRUPTED, *result.findings]
        raise Interrupted(replace(result, status="failed", findings=findings)) from None
    if isinstance(found, Finding):
        return replace(result, findings=[*result.findings, found])
    return replace(result, forecast=found)


def measure(
    launcher: Launcher,
    scenario: Scenario,
    on_progress: OnProgress = no_progress,
    env: LaunchEnv = DEFAULT_ENV,
) -> Result:
    """Start a launch, finish it, and return its Result with its findings."""
    with launcher.start(scenario, on_progress, env) as launch:
        return result_of(launch)


def result_of(launch: Launch) -> Result:
    """Finish a launch, and return its Result with its findings."""
    evidence = evidence_of(launch)
    return replace(evidence.result, findings=evidence.result.findings + launch_findings(evidence))


def evidence_of(launch: Launch) -> Evidence:
    """Finish a launch, and return its Evidence, with no finding about speed, memory or data."""
    evidence = launch.finish()
    result = evidence.result
    findings = [_explained(each, result.scenario) for each in result.findings]
    result = replace(result, findings=[*findings, *training_findings(result)])
    return dataclasses.replace(evidence, result=result)


class TimedStages(NamedTuple):
    stages: list[Stage]
    findings: list[Finding]
    tasks: list[Task] = []
    evidence: Evidence | None = None


def to_profile(scenario: Scenario) -> Scenario:
    """Return the scenario with one rank, which is enough, and leaves its workers the most cores."""
    return dataclasses.replace(scenario, gpus=1, steps=None, epochs=None, **EMULATED)


def time_stages(
    launcher: Launcher,
    scenario: Scenario,
    timed: Result,
    on_progress: OnProgress,
    py_spy: bool = False,
) -> TimedStages:
    """Return where a sample's time goes, from a launch of its own. `timed` has its speed."""
    if scenario.reader:
        if missing_packages("cv2"):  # The workload's own code needs it, and tf.data does not.
            why = "To time a reader's stages, run pip install opencv-python-headless."
            return TimedStages([], [Finding(Code.NOT_CHECKED, "info", why)])
        seconds = launcher.stage(scenario).time_stages()
        return TimedStages(
            stages.of_one_thread(seconds),
            [stages.time_shares(seconds, READERS[scenario.reader].own_ops)],
        )
    diagnostics = PROFILE._replace(seconds=1.0, py_spy=True) if py_spy else PROFILE
    with launcher.start(to_profile(scenario), on_progress, diagnostics=diagnostics) as launch:
        evidence = launch.finish()
    found = stages.of_launch(evidence)
    findings = list(found.findings(timed)) if is_input_bound(timed) else []
    if not found.stages:
        failed = evidence.result.status == "failed"
        why = evidence.result.findings[0].message if failed else "Too few batches came."
        findings.append(Finding(Code.NOT_CHECKED, "info", f"The stages were not timed. {why}"))
    return TimedStages(found.stages, findings, evidence.tasks, evidence)


def _explained(finding: Finding, scenario: Scenario) -> Finding:
    """Return the finding, with `doctor`'s reason added if a step fell back to the CPU."""
    if finding.code != Code.CPU_FALLBACK:
        return finding
    from feedbench.commands.doctor.entry import explain_fallback

    if scenario.python:
        why = f"It said: {finding.evidence['error']}. Run `feedbench doctor` in that Python."
    else:
        why = explain_fallback(finding.evidence["framework"])
    return replace(finding, message=f"{finding.message} {why}")
