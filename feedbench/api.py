"""The functions that `feedbench` exports."""

import tempfile
from typing import Any

from msgspec.structs import replace

from feedbench import staging
from feedbench.analysis.speed import speed_findings
from feedbench.errors import UsageError
from feedbench.measure.launch import launch
from feedbench.measure.protocol import Rejected
from feedbench.options import resolve
from feedbench.result import Result
from feedbench.scenario import Scenario


def run(target: str, **options: Any) -> Result:
    """Measure one loader, such as `"torch"` or `"loader.py:build"`.

    The options are those of `feedbench run`, with underscores: `gpus=4, step_time=0.1,
    set={"size": 224}`. A wrong one raises `UsageError`. A run that fails is returned, with
    `status == "failed"` and a finding that says why.
    """
    return measure(resolve(target, options), lambda progress: None)


def measure(scenario: Scenario, on_progress: staging.OnProgress) -> Result:
    with tempfile.TemporaryDirectory(prefix="feedbench-", ignore_cleanup_errors=True) as scratch:
        job, findings = staging.stage(scenario, scratch, on_progress)
        if any(finding.severity == "error" for finding in findings):
            return Result(
                status="failed",
                scenario=job.scenario,
                environment=job.environment,
                findings=findings,
            )
        outcome = launch(job, on_progress)
    if isinstance(outcome, Rejected):
        if not outcome.needs_data:
            raise UsageError(outcome.reason)
        data = staging.default_data(scenario, on_progress)
        return measure(replace(scenario, data=data), on_progress)
    return replace(outcome, findings=[*outcome.findings, *findings, *speed_findings(outcome)])
