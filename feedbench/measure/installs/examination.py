"""Examine a framework's install, for `doctor` and for a step that fell back to the CPU."""

from msgspec.structs import replace

from feedbench.measure.installs import compute_runner, reasons
from feedbench.measure.installs.distributions import Packages
from feedbench.measure.installs.snapshot import TIMEOUT_S, Driver, Examined
from feedbench.model.result import Environment
from feedbench.model.units import counted
from feedbench.system import host
from feedbench.system.gpus import nvml


def explain_fallback(framework: str) -> str:
    """Return why the framework reaches no GPU, and what to try. As slow as importing it."""
    packages = Packages()
    if not packages.has(framework):
        return f"{framework} is not installed for this Python. Install a GPU build of it."
    found, driver = examine_framework(framework, packages, TIMEOUT_S), read_driver()
    if found.probe.outcome == "gpu":
        return (
            f"In a fresh process {reasons.label(found)} reaches "
            f"{counted(found.probe.gpus_reached, 'GPU')}, so the install is sound. Look for code "
            "in the loader or the step that hides the GPUs or chooses the CPU."
        )
    why = reasons.of_framework(found, reasons.of_host(environment_of([]), driver), driver)
    return reasons.explanation(found, why, "does not reach a GPU")


def examine_framework(name: str, packages: Packages, timeout_s: float) -> Examined:
    listed = packages.installs(name)
    probe = compute_runner.probe(name, timeout_s)
    found = Examined(name=name, installs=listed, unmet=packages.unmet(name, listed), probe=probe)
    if probe.build == "cuda" and not probe.cuda and found.in_use:
        return replace(found, probe=replace(probe, cuda=packages.cuda_major(found.in_use)))
    return found


def environment_of(examined: list[Examined]) -> Environment:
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


def read_driver() -> Driver:
    visible = nvml.visible()
    whole = {gpu.index: gpu for gpu in nvml.installed()}  # A MIG instance has its parent's index.
    return Driver(
        fault=nvml.fault(),
        gpus_on_pci_bus=nvml.on_pci_bus(),
        visible=visible,
        capabilities=[nvml.capability(whole.get(gpu.index, gpu).uuid) for gpu in visible],
    )
