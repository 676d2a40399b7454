"""Launch a loader once, and add that launch's findings. Runs in the command's process."""

import dataclasses
from typing import Any

from msgspec.structs import replace

from feedbench.analysis.one_launch import launch_findings
from feedbench.analysis.training import training_findings
from feedbench.measure.launch import Launch
from feedbench.measure.launcher import Launcher
from feedbench.measure.resolve import resolve
from feedbench.measure.spec import DEFAULT_ENV, LaunchEnv
from feedbench.model.codes import Code
from feedbench.model.evidence import Evidence
from feedbench.model.findings import Finding
from feedbench.model.progress import OnProgress, no_progress
from feedbench.model.result import Result
from feedbench.model.scenario import Scenario


def run(target: str, **options: Any) -> Result:
    """Measure one loader, such as `"torch"` or `"loader.py:build"`.

    The options are those of `feedbench run`, with underscores: `gpus=4, step_time=0.1,
    set={"size": 224}`. A wrong one raises `UsageError`. A run that fails is returned, with
    `status == "failed"` and a finding that says why.
    """
    scenario = resolve(target, options)
    with Launcher() as launcher:
        return measure(launcher, scenario)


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


def _explained(finding: Finding, scenario: Scenario) -> Finding:
    """Return the finding, with `doctor`'s reason added if a step fell back to the CPU."""
    if finding.code != Code.CPU_FALLBACK:
        return finding
    from feedbench.doctor.entry import explain_fallback

    if scenario.python:
        why = f"It said: {finding.evidence['error']}. Run `feedbench doctor` in that Python."
    else:
        why = explain_fallback(finding.evidence["framework"])
    return replace(finding, message=f"{finding.message} {why}")
