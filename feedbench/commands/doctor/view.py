"""Show what `feedbench doctor` found in a terminal."""

from collections.abc import Iterator
from pathlib import Path

from rich.console import Console

from feedbench.measure.installs.reasons import label, last_stage
from feedbench.measure.installs.snapshot import GpuTest, Snapshot
from feedbench.model.codes import Code
from feedbench.model.units import counted, size
from feedbench.report import terminal


def show(found: Snapshot, since: Path | None, out: Console) -> None:
    terminal.show_headline(_headline(found), found.findings, out)
    rows = [(each.name, f"{label(each)}: {_outcome(each.probe)}") for each in found.frameworks]
    rows += _gpu_rows(found)
    if since and all(finding.code != Code.ENVIRONMENT_CHANGED for finding in found.findings):
        rows.append(("since", f"{since}: no package, build or GPU has changed"))
    terminal.show_rows(rows, out)
    terminal.show_findings(found.findings, out)


def _headline(found: Snapshot) -> str:
    errors = [finding for finding in found.findings if finding.severity == "error"]
    faulty = [each.evidence["framework"] for each in errors if "framework" in each.evidence]
    reaching = [each.name for each in found.frameworks if each.probe.outcome == "gpu"]
    codes = {finding.code for finding in found.findings}
    parts = []
    if any(each.code == Code.ENVIRONMENT_CHANGED for each in errors):
        parts.append("A GPU or a GPU build was lost.")
    parts += ["No NVIDIA GPU was found on this host."] if Code.NO_GPU in codes else []
    parts += [] if found.frameworks else ["No framework is installed."]
    if faulty:
        verdict = "Broken" if Code.NO_GPU in codes else "Failed the GPU check"
        parts.append(f"{verdict}: {', '.join(faulty)}.")
    parts += [f"Passed the GPU check: {', '.join(reaching)}."] if reaching else []
    return " ".join(parts)


def _outcome(probe: GpuTest) -> str:
    if probe.outcome == "gpu":
        return f"a matmul and a convolution ran on {counted(probe.gpus_reached, 'GPU')}"
    if probe.outcome == "cpu":
        return "runs on the CPU"
    return f"{'failed' if probe.outcome == 'raised' else probe.outcome} in {last_stage(probe)}"


def _gpu_rows(found: Snapshot) -> Iterator[tuple[str, str]]:
    gpus = found.environment.gpus
    is_listed = "CUDA_VISIBLE_DEVICES" in found.environment.variables
    hidden = "hidden by CUDA_VISIBLE_DEVICES" if is_listed else "not used beside a MIG instance"
    for whole in gpus:
        shown = [each for each in found.driver.visible if each.index == whole.index]
        for gpu in shown or [whole]:  # The GPU itself, or its MIG instances.
            parts = [gpu.name, *([size(gpu.memory_bytes)] if gpu.memory_bytes else [])]
            yield f"GPU {gpu.index}", ", ".join(parts if shown else [*parts, hidden])
    if gpus:
        cuda = f", for CUDA up to {gpus[0].cuda}" if gpus[0].cuda else ""
        yield "driver", gpus[0].driver + cuda
