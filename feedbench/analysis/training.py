"""Findings about a real training step, as opposed to an emulated one."""

from feedbench.analysis.speed import is_input_bound
from feedbench.model.codes import Code
from feedbench.model.findings import Finding
from feedbench.model.result import Result
from feedbench.model.units import duration

_SLOWED = 1.25


def training_findings(result: Result) -> list[Finding]:
    training, scenario = result.training, result.scenario
    findings = []
    if training and training.replicas_agree is False:
        message = (
            f"The {training.replicas} replicas ended with different weights, so their gradients "
            "were not all exchanged and the step is unlike training's. Run `feedbench doctor`."
        )
        findings.append(Finding(Code.REPLICAS_DIFFER, "warning", message))
    step_s, cached_s = result.metrics.step_s, result.metrics.cached_step_s
    if step_s and cached_s and scenario.device == "own":
        busy_s = step_s * (1 - (result.metrics.stall_fraction or 0))
        if busy_s > _SLOWED * cached_s:
            message = (
                f"Apart from waiting for data, steps take {duration(busy_s)}, against "
                f"{duration(cached_s)} while the loader rests. The loader or another job takes the "
                "step's cores or GIL, so more workers may gain less than the bound."
            )
            findings.append(Finding(Code.SLOWED_STEP, "warning", message))
    elif step_s and cached_s and step_s > _SLOWED * cached_s and not is_input_bound(result):
        message = (
            f"Steps take {duration(step_s)} against {duration(cached_s)} on one cached batch, "
            "though the data came in time. The loader or another job takes the step's cores or "
            "GIL, or later batches are larger than the first. Try fewer --workers."
        )
        findings.append(Finding(Code.SLOWED_STEP, "warning", message))
    if training and not (scenario.reader or scenario.step or scenario.model == "resnet50"):
        message = (
            "Your batches were copied whole, but the model was a tiny stand-in, which almost no "
            "loader keeps up with. Give your own --step, or --model resnet50."
        )
        findings.append(Finding(Code.STAND_IN_MODEL, "info", message))
    return findings
