"""The findings of `feedbench doctor` about the environment as it is now."""

from collections.abc import Iterator

import msgspec

from feedbench.doctor import installs
from feedbench.doctor.installs import Reason
from feedbench.doctor.snapshot import Framework, Snapshot
from feedbench.model.codes import Code
from feedbench.model.findings import Finding


def findings(now: Snapshot, require_gpu: bool) -> list[Finding]:
    host = installs.host_reason(now.environment, now.driver)
    # A framework may see a GPU that NVML does not know, such as AMD's.
    seen = any(each.probe.gpus_seen for each in now.frameworks)
    has_gpu = seen or not host or host.key != "no-gpu"
    found = []
    if host and not has_gpu and not require_gpu:
        message = (
            f"No GPU was tested: {host.cause}. Emulated GPUs need none. "
            "Where there should be one, --require-gpu makes this an error."
        )
        found.append(Finding(Code.NO_GPU, "info", message, {"nvml": now.driver.fault}))
    if not now.frameworks:
        cause = "none of torch, TensorFlow and Paddle is installed for this Python"
        absent = Reason(
            "no-framework", cause, "install feedbench beside your training code's packages"
        )
        reasons = [absent, *([host] if host and (has_gpu or require_gpu) else [])]
        message = "No framework was tested: {}. {}".format(*installs.sentences(reasons))
        evidence = {"reasons": [each.key for each in reasons]}
        if require_gpu:
            found.append(Finding(Code.CPU_FALLBACK, "error", message, evidence))
        else:
            found.append(Finding(Code.NO_FRAMEWORK, "info", message, evidence))
    for framework in now.frameworks:
        found += _of_framework(framework, now, host, wants_gpu=has_gpu or require_gpu)
    return found


def explanation(framework: Framework, reasons: list[Reason], verdict: str) -> str:
    causes, advice = installs.sentences(reasons)
    return f"{installs.label(framework)} {verdict}: {causes}. {advice}"


def _of_framework(
    framework: Framework, now: Snapshot, host: Reason | None, wants_gpu: bool
) -> Iterator[Finding]:
    probe = framework.probe
    told: list[Reason] = []
    if probe.failed or (wants_gpu and probe.outcome != "gpu"):
        told = installs.reasons(framework, host, now.driver)
        code, verdict = Code.CPU_FALLBACK, "does not reach a GPU"
        if installs.is_device_error(probe):
            code, verdict = Code.DEVICE_ERROR, "fails on a GPU"
        elif not wants_gpu:
            code, verdict = Code.BROKEN_FRAMEWORK, "does not work"
            if "libcuda.so" not in (probe.error or ""):  # Some GPU builds need it to be imported.
                told = [each for each in told if each != host]
        evidence = {"framework": framework.name, "reasons": [each.key for each in told]}
        evidence |= msgspec.to_builtins(probe)
        yield Finding(code, "error", explanation(framework, told, verdict), evidence)
    keys = {each.key for each in told}
    if framework.overlapping and "overlap" not in keys:
        causes, advice = installs.sentences([installs.overlap_reason(framework)])
        message = f"{causes}. Upgrading or removing either changes the files of both. {advice}"
        listed = msgspec.to_builtins(framework.overlapping)
        evidence = {"framework": framework.name, "installs": listed}
        yield Finding(Code.OVERLAPPING_INSTALLS, "warning", message, evidence)
    if framework.unmet and "broken-requirement" not in keys:
        causes, advice = installs.sentences([installs.unmet_reason(framework.unmet)])
        message = f"{causes}. {framework.name} imports and computes all the same. {advice}"
        evidence = {"framework": framework.name, "unmet": msgspec.to_builtins(framework.unmet)}
        yield Finding(Code.BROKEN_REQUIREMENT, "warning", message, evidence)
