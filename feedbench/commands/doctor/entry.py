"""Check that each installed framework reaches a GPU, and say why not. Runs in the command."""

from pathlib import Path

from msgspec.structs import replace

from feedbench.commands.doctor import findings, since
from feedbench.commands.doctor.options import Options
from feedbench.measure.installs import probe_runner, reasons
from feedbench.measure.installs.distributions import Packages
from feedbench.measure.installs.snapshot import Driver, Framework, Snapshot
from feedbench.model.errors import UsageError
from feedbench.model.findings import gravest_first
from feedbench.model.progress import OnProgress, Progress
from feedbench.model.result import Environment
from feedbench.model.scenario import FRAMEWORKS
from feedbench.model.units import counted
from feedbench.system import host
from feedbench.system.gpus import nvml


def examine(options: Options, on_progress: OnProgress) -> Snapshot:
    before = _read(options.since) if options.since else None
    packages = Packages()
    examined = []
    for name in filter(packages.has, FRAMEWORKS):
        on_progress(Progress(f"checking {name}"))
        examined.append(_framework(name, packages, options.timeout))
    now = Snapshot(environment=_environment(examined), driver=_driver(), frameworks=examined)
    found = findings.of_snapshot(now, options.require_gpu)
    if before and (changed := since.changes(before, now, str(options.since))):
        found.insert(0, changed)
    return replace(now, findings=gravest_first(found))


def explain_fallback(framework: str) -> str:
    """Return why the framework reaches no GPU, and what to try. As slow as importing it."""
    packages = Packages()
    if not packages.has(framework):
        return f"{framework} is not installed for this Python. Install a GPU build of it."
    found, driver = _framework(framework, packages, Options.timeout), _driver()
    if found.probe.outcome == "gpu":
        return (
            f"In a fresh process {reasons.label(found)} reaches "
            f"{counted(found.probe.gpus_reached, 'GPU')}, so the install is sound. Look for code "
            "in the loader or the step that hides the GPUs or chooses the CPU."
        )
    why = reasons.of_framework(found, reasons.of_host(_environment([]), driver), driver)
    return reasons.explanation(found, why, "does not reach a GPU")


def _read(path: Path) -> Snapshot:
    try:
        snapshot = Snapshot.load(path)
    except UsageError as error:
        raise UsageError(f"--since: {error}. `feedbench doctor --json FILE` saves one.") from None
    if not snapshot.environment.packages:
        raise UsageError(f"--since: {path} lists no packages, so there is nothing to compare with")
    return snapshot


def _framework(name: str, packages: Packages, timeout_s: float) -> Framework:
    listed = packages.installs(name)
    probe = probe_runner.probe(name, timeout_s)
    found = Framework(name=name, installs=listed, unmet=packages.unmet(name, listed), probe=probe)
    if probe.build == "cuda" and not probe.cuda and found.in_use:
        return replace(found, probe=replace(probe, cuda=packages.cuda_major(found.in_use)))
    return found


def _environment(examined: list[Framework]) -> Environment:
    environment = host.describe()
    # Of two installs under one name, `describe` may list either. Take the one that is in use.
    in_use = {each.in_use.name: each.in_use.version for each in examined if each.in_use}
    builds = {
        each.name: {"version": each.probe.version, "cuda": each.probe.cuda}
        for each in examined
        if each.probe.version
    }
    packages = environment.packages | in_use
    return replace(environment, gpus=nvml.installed(), packages=packages, frameworks=builds)


def _driver() -> Driver:
    visible = nvml.visible()
    whole = {gpu.index: gpu for gpu in nvml.installed()}  # A MIG instance has its parent's index.
    return Driver(
        fault=nvml.fault(),
        gpus_on_pci_bus=nvml.on_pci_bus(),
        visible=visible,
        capabilities=[nvml.capability(whole.get(gpu.index, gpu).uuid) for gpu in visible],
    )
