"""Check that each installed framework really reaches a GPU, and say why not."""

from pathlib import Path

from msgspec.structs import replace

from feedbench.doctor import drift, health, installs, probing
from feedbench.doctor.distributions import Packages
from feedbench.doctor.options import Options
from feedbench.doctor.snapshot import Driver, Framework, Snapshot
from feedbench.model.errors import UsageError
from feedbench.model.findings import gravest_first
from feedbench.model.progress import OnProgress, Progress
from feedbench.model.result import Environment
from feedbench.model.scenario import FRAMEWORKS
from feedbench.model.units import counted
from feedbench.system import host, nvml


def examine(options: Options, on_progress: OnProgress) -> Snapshot:
    before = _read(options.since) if options.since else None
    packages = Packages()
    examined = []
    for name in filter(packages.has, FRAMEWORKS):
        on_progress(Progress(f"checking {name}"))
        examined.append(_framework(name, packages, options.timeout))
    now = Snapshot(environment=_environment(examined), driver=_driver(), frameworks=examined)
    findings = health.findings(now, options.require_gpu)
    if before and (changed := drift.changes(before, now, str(options.since))):
        findings.insert(0, changed)
    return replace(now, findings=gravest_first(findings))


def explain_fallback(framework: str) -> str:
    """Why it does not reach a GPU here, and what to try. It takes as long as importing it does."""
    packages = Packages()
    if not packages.has(framework):
        return f"{framework} is not installed for this Python. Install a GPU build of it."
    found, driver = _framework(framework, packages, Options.timeout), _driver()
    if found.probe.outcome == "gpu":
        return (
            f"In a fresh process {installs.label(found)} reaches "
            f"{counted(found.probe.gpus_reached, 'GPU')}, so the install is sound. Look for code "
            "in the loader or the step that hides the GPUs or chooses the CPU."
        )
    reasons = installs.reasons(found, installs.host_reason(_environment([]), driver), driver)
    return health.explanation(found, reasons, "does not reach a GPU")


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
    probe = probing.probe(name, timeout_s)
    found = Framework(name=name, installs=listed, unmet=packages.unmet(name, listed), probe=probe)
    if probe.build == "cuda" and not probe.cuda and found.in_use:
        return replace(found, probe=replace(probe, cuda=packages.cuda_major(found.in_use)))
    return found


def _environment(examined: list[Framework]) -> Environment:
    environment = host.describe()
    # Of two records under one name, the listing finds either; only one owns the files.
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
    return Driver(
        fault=nvml.fault(),
        gpus_on_pci_bus=nvml.on_pci_bus(),
        visible=visible,
        capabilities=[nvml.capability(gpu.uuid) for gpu in visible],
    )
