"""Work out every reason why a framework does not reach a GPU, and what to try for each."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from feedbench.frameworks.registry import FRAMEWORKS
from feedbench.measure.installs.snapshot import Driver, Examined, GpuTest, Install, Unmet
from feedbench.model.result import Environment
from feedbench.model.units import counted

_BUILDS = {"cpu": "CPU-only", "cuda": "CUDA", "rocm": "ROCm", "xpu": "XPU"}
_NO_DRIVER = re.compile("not found|not loaded", re.IGNORECASE)
_NO_KERNEL = re.compile(
    "no kernel image|NO_BINARY_FOR_GPU|(Mismatched|Unsupported) GPU Arch|minimum required Cuda",
    re.IGNORECASE,
)
_NEWER_TOOLCHAIN = re.compile(
    "unsupported toolchain|UNSUPPORTED_PTX|driver.*(too old|insufficient)"
)
_NO_MODULE = re.compile(r"No module named '(\w+)'")
_GPU_TAKEN = re.compile(
    "out.of.memory|ALLOC_FAILED|ResourceExhausted|busy or unavail", re.IGNORECASE
)


class Reason(NamedTuple):
    key: str
    cause: str
    advice: str


def label(framework: Examined) -> str:
    """Return the package whose files are imported, and its kind of build."""
    probe, install = framework.probe, framework.in_use
    name = _named(install) if install else f"{framework.name} {probe.version or ''}".strip()
    return f"{name} ({build_name(probe.build, probe.cuda)})" if probe.build else name


def build_name(build: str, cuda: str | None) -> str:
    return " ".join(filter(None, [_BUILDS.get(build, build), cuda, "build"]))


def sentences(reasons: list[Reason]) -> tuple[str, str]:
    """Return the causes as a clause, and the advice as a sentence."""
    advice = "; ".join(dict.fromkeys(each.advice for each in reasons if each.advice))
    return "; ".join(each.cause for each in reasons), f"{advice[:1].upper()}{advice[1:]}."


def explanation(framework: Examined, reasons: list[Reason], verdict: str) -> str:
    causes, advice = sentences(reasons)
    return f"{label(framework)} {verdict}: {causes}. {advice}"


def of_host(environment: Environment, driver: Driver) -> Reason | None:
    """Return what keeps every framework on this host from a GPU, if anything does."""
    if driver.visible:
        return None
    if environment.gpus:
        value = environment.variables.get("CUDA_VISIBLE_DEVICES")
        cause = f"CUDA_VISIBLE_DEVICES={value!r} hides the {counted(len(environment.gpus), 'GPU')}"
        advice = "unset CUDA_VISIBLE_DEVICES or list each GPU once, or ask the scheduler for a GPU"
        return Reason("hidden-devices", f"{cause} of this host", advice)
    if driver.fault and not _NO_DRIVER.search(driver.fault):
        advice = "reboot if the driver was just upgraded, and see that nvidia-smi works"
        return Reason("driver-fault", f"the NVIDIA driver does not start ({driver.fault})", advice)
    cause = "the NVIDIA driver lists no GPU"
    if driver.fault:
        cause = f"no NVIDIA driver is available ({driver.fault})"
    if not driver.gpus_on_pci_bus:
        advice = "use a host that has an NVIDIA GPU and its driver"
        return Reason("no-gpu", f"{cause}, and no NVIDIA GPU shows on the PCI bus", advice)
    cause += f", though the PCI bus has {counted(driver.gpus_on_pci_bus, 'NVIDIA GPU')}"
    advice = "give the container or job a GPU (docker run --gpus all, srun --gpus 1)"
    if driver.fault:
        return Reason("no-driver", cause, f"install the NVIDIA driver, or {advice}")
    return Reason("hidden-devices", cause, advice)


def of_framework(framework: Examined, host: Reason | None, driver: Driver) -> list[Reason]:
    probe = framework.probe
    found = list(_of_install(framework))
    if probe.gpus_seen:
        host = None  # The framework sees a GPU, whatever NVML says.
    if host:
        found.append(host)
    elif driver.visible:
        found += _of_build(framework, driver)
    if probe.failed:
        found.insert(0, _failure(framework, explained=any(each != host for each in found)))
    elif not found:
        advice = (
            "see that nvidia-smi works here, and compare LD_LIBRARY_PATH with a working shell's"
        )
        silent = "it lists none and does not say why"
        cause = f"it reports: {probe.error}" if probe.error else silent
        found.append(Reason("unknown", cause, advice))
    if framework.unmet and (probe.failed or (probe.build == "cuda" and not host)):
        found.append(of_unmet(framework.unmet))
    return found


def of_overlap(framework: Examined, then: str = "install only one") -> Reason:
    installs, winner = framework.overlapping, framework.in_use
    cause = f"{' and '.join(map(_named, installs))} are installed over each other"
    if winner:
        cause += f", and the files are those of {_named(winner)}"
    elif all(each.overwritten for each in installs):
        cause += ", and the files match none of them in full"
    names = " ".join(dict.fromkeys(each.name for each in installs))
    again = "" if " " in names else " until none is left"
    return Reason("overlap", cause, f"run `pip uninstall {names}`{again}, then {then}")


def of_unmet(unmet: list[Unmet]) -> Reason:
    cause = "; ".join(
        f"{each.package} requires {each.requirement}, "
        + (f"but {each.installed} is installed" if each.installed else "which is not installed")
        for each in unmet
    )
    wanted = " ".join(dict.fromkeys(f"'{each.requirement}'" for each in unmet))
    return Reason("broken-requirement", cause, f"try `pip install {wanted}`, then `pip check`")


def last_stage(probe: GpuTest) -> str:
    if probe.stage in ("import", "start"):
        return "its import" if probe.stage == "import" else "its search for GPUs"
    return f"a {probe.stage} on {'the CPU' if probe.gpu is None else f'GPU {probe.gpu}'}"


def is_device_error(probe: GpuTest) -> bool:
    """Whether the probe got as far as a GPU, and failed on it."""
    if not probe.failed or not probe.gpus_seen:
        return False
    taken = _GPU_TAKEN.search(probe.error or "")
    return bool(probe.gpus_reached or probe.stage == "convolution" or taken)


def _failure(framework: Examined, explained: bool) -> Reason:
    probe = framework.probe
    verb = {"raised": "failed", "crashed": "crashed", "hung": "hung"}[probe.outcome]
    package = framework.in_use.name if framework.in_use else framework.name
    advice = "" if explained else f"uninstall {package} and install it again"
    if probe.build == "cuda" and probe.gpus_seen and not explained:
        advice = f"try it with LD_LIBRARY_PATH unset; if it still fails, {advice}"
    absent = _NO_MODULE.search(probe.error or "")
    if absent and absent[1] != framework.name and not explained:
        advice = f"install the package that provides {absent[1]}, which {package} imports"
    elif probe.outcome == "hung":
        advice = "if this host or its disk is only slow, run `feedbench doctor --timeout 600`"
    elif probe.gpus_seen and _GPU_TAKEN.search(probe.error or ""):
        advice = "look in nvidia-smi for a process that holds the GPU"
    elif probe.gpus_reached and not explained:
        advice = "look at that GPU in `nvidia-smi -q`, or leave it out of CUDA_VISIBLE_DEVICES"
    elif probe.gpus_seen and probe.stage == "convolution":
        advice = "see that LD_LIBRARY_PATH or another package does not supply a different cuDNN"
    return Reason(probe.outcome, f"{last_stage(probe)} {verb} ({probe.error})", advice)


def _of_install(framework: Examined) -> Iterator[Reason]:
    build, install = framework.probe.build, framework.in_use
    if build and build != "cuda" and not framework.probe.failed:
        advice = FRAMEWORKS[framework.name].gpu_build
        if install:
            advice = f"uninstall {install.name}, then {advice}"
        key = "cpu-build" if build == "cpu" else "other-build"
        yield Reason(key, "the build has no CUDA support", "" if framework.overlapping else advice)
    if framework.overlapping:
        yield of_overlap(framework, then=FRAMEWORKS[framework.name].gpu_build)
    for each in framework.installs:
        if each.shadowed and build != "cuda":
            cause = f"it comes before {_named(each)} in {each.folder} on Python's path"
            yield Reason("shadowed", cause, "if that is the build you want, remove only the first")


def _of_build(framework: Examined, driver: Driver) -> Iterator[Reason]:
    """Yield the ways in which a CUDA build does not suit the visible GPUs."""
    probe, gpu = framework.probe, driver.visible[0]
    if probe.build != "cuda":
        return
    built, supported = _numbers(probe.cuda), _numbers(gpu.cuda)
    # Within a major version an older driver runs a newer build, unless it must compile its PTX.
    compared = 2 if _NEWER_TOOLCHAIN.search(probe.error or "") else 1
    if supported and built[:compared] > supported[:compared]:
        cause = f"driver {gpu.driver} supports CUDA up to {gpu.cuda}, too old for CUDA {probe.cuda}"
        advice = f"upgrade the driver, or install a build for CUDA {gpu.cuda} or older"
        yield Reason("old-driver", cause, advice)
    if probe.missing_libraries:
        advice = f"run `pip install 'tensorflow[and-cuda]=={probe.version}'`"
        advice += ", or put the libraries' folders on LD_LIBRARY_PATH"
        if "libcuda.so.1" in probe.missing_libraries:  # The driver's own, which no wheel has.
            advice = "put the driver's libcuda.so.1 on the library path"
        cause = f"it cannot load {', '.join(probe.missing_libraries)}"
        yield Reason("missing-libraries", cause, advice)
    place = probe.gpu or 0
    got_past_matmul = probe.gpus_seen and probe.stage == "convolution"
    if place < len(driver.visible) and not got_past_matmul:
        yield from _of_architecture(probe, driver.visible[place].name, driver.capabilities[place])


def _of_architecture(
    probe: GpuTest, name: str, capability: tuple[int, int] | None
) -> Iterator[Reason]:
    targets = [
        (found[1], divmod(int(found[2]), 10))
        for each in probe.architectures
        if (found := re.match(r"(sm|compute)_(\d+)", each))
    ]
    # Machine code runs on later GPUs of its major version, and PTX on all later ones.
    is_served = capability and any(
        target <= capability and (kind == "compute" or target[0] == capability[0])
        for kind, target in targets
    )
    if capability and targets and not is_served:
        too_old = capability < min(target for _, target in targets)
        too_new = capability > max(target for _, target in targets)
        fit = "too old for" if too_old else "too new for" if too_new else "not served by"
        cause = (
            f"the {name} (compute capability {capability[0]}.{capability[1]}) is {fit} this "
            f"build, which has code for {', '.join(probe.architectures)}"
        )
        which = "an older" if too_old else "a newer" if too_new else "another"
        yield Reason("architecture", cause, f"install {which} build, one that supports this GPU")
    elif _NO_KERNEL.search(probe.error or ""):
        cause = f"the build has no code for the {name}"
        yield Reason("architecture", cause, "install a build that supports this GPU")


def _numbers(version: str | None) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version or "")]


def _named(install: Install) -> str:
    return f"{install.name} {install.version}"
