"""Turn a snapshot into the findings about the environment as it is now."""

from collections.abc import Iterator

import msgspec

from feedbench.measure.installs import reasons
from feedbench.measure.installs.reasons import Reason
from feedbench.measure.installs.snapshot import Examined, Snapshot
from feedbench.model.codes import Code
from feedbench.model.findings import Finding


def of_snapshot(now: Snapshot, require_gpu: bool) -> list[Finding]:
    host = reasons.of_host(now.environment, now.driver)
    # A framework may see a GPU that NVML does not know, such as AMD's.
    seen = any(each.probe.gpus_seen for each in now.frameworks)
    wants_gpu = require_gpu or seen or not host or host.key != "no-gpu"
    found = []
    if host and not wants_gpu:
        message = (
            f"No GPU was tested: {host.cause}. Emulated GPUs need none. "
            "Where there should be one, --require-gpu makes this an error."
        )
        found.append(Finding(Code.NO_GPU, "info", message, {"nvml": now.driver.fault}))
    if not now.frameworks:
        cause = "none of torch, TensorFlow and Paddle is installed for this Python"
        advice = "install feedbench beside your training code's packages"
        why = [Reason("no-framework", cause, advice)]
        why += [host] if host and wants_gpu else []
        message = "No framework was tested: {}. {}".format(*reasons.sentences(why))
        evidence = {"reasons": [each.key for each in why]}
        if require_gpu:
            found.append(Finding(Code.CPU_FALLBACK, "error", message, evidence))
        else:
            found.append(Finding(Code.NO_FRAMEWORK, "info", message, evidence))
    for framework in now.frameworks:
        found += _of_framework(framework, now, host, wants_gpu)
    return found


def _of_framework(
    framework: Examined, now: Snapshot, host: Reason | None, wants_gpu: bool
) -> Iterator[Finding]:
    probe = framework.probe
    why: list[Reason] = []
    if probe.failed or (wants_gpu and probe.outcome != "gpu"):
        why = reasons.of_framework(framework, host, now.driver)
        code, verdict = Code.CPU_FALLBACK, "does not reach a GPU"
        if reasons.is_device_error(probe):
            code, verdict = Code.DEVICE_ERROR, "fails on a GPU"
        elif not wants_gpu:
            code, verdict = Code.BROKEN_FRAMEWORK, "does not work"
            if "libcuda.so" not in (probe.error or ""):  # Some GPU builds need it to be imported.
                why = [each for each in why if each != host]
        evidence = {"framework": framework.name, "reasons": [each.key for each in why]}
        evidence |= msgspec.to_builtins(probe)
        yield Finding(code, "error", reasons.explanation(framework, why, verdict), evidence)
    keys = {each.key for each in why}
    if framework.overlapping and "overlap" not in keys:
        causes, advice = reasons.sentences([reasons.of_overlap(framework)])
        message = f"{causes}. Upgrading or removing either changes the files of both. {advice}"
        listed = msgspec.to_builtins(framework.overlapping)
        evidence = {"framework": framework.name, "installs": listed}
        yield Finding(Code.OVERLAPPING_INSTALLS, "warning", message, evidence)
    if framework.unmet and "broken-requirement" not in keys:
        causes, advice = reasons.sentences([reasons.of_unmet(framework.unmet)])
        message = f"{causes}. {framework.name} imports and computes all the same. {advice}"
        evidence = {"framework": framework.name, "unmet": msgspec.to_builtins(framework.unmet)}
        yield Finding(Code.BROKEN_REQUIREMENT, "warning", message, evidence)
