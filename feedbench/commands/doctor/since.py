"""Say what changed between two snapshots, for --since, and whether a GPU or a build was lost."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from feedbench.measure.installs.reasons import build_name, label, last_stage
from feedbench.measure.installs.snapshot import Examined, Snapshot
from feedbench.model.codes import Code
from feedbench.model.findings import Finding
from feedbench.model.result import Environment
from feedbench.model.units import counted


class Difference(NamedTuple):
    name: str
    before: str | None
    after: str | None


def changes(before: Snapshot, now: Snapshot, source: str) -> Finding | None:
    """Return one finding for all the changes, since one install usually made them all."""
    old, new = before.environment, now.environment
    if before.kind != "doctor":  # A run lists only the GPUs or MIG instances that it could use.
        new = replace(new, gpus=now.driver.visible)
    lost = [*_lost_builds(before, now), *_lost_gpus(old, new)]
    packages = _differences(old.packages, new.packages)
    other = _differences(_conditions(old), _conditions(new))
    other += (rebuilt := list(_rebuilt(before, now)))
    other = [each for each in other if each.name not in {loss.name for loss in lost}]
    if not (lost or packages or other):
        return None
    groups = {
        "replaced": [each for each in packages if each.before and each.after],
        "removed": [each for each in packages if not each.after],
        "added": [each for each in packages if not each.before],
    }
    lines = [f"lost {each.before}; now {each.after}" for each in lost]
    lines += [f"replaced {name} {was} with {version}" for name, was, version in groups["replaced"]]
    lines += [f"removed {each.name} {each.before}" for each in groups["removed"]]
    lines += [f"added {each.name} {each.after}" for each in groups["added"]]
    lines += [
        f"{each.name}: was {each.before or 'none'}, is {each.after or 'none'}" for each in other
    ]
    severity: Literal["info", "warning", "error"] = "warning"
    opening = f"The environment has changed since {source}:"
    advice = "Figures from before and after may differ for that reason alone."
    if lost:
        severity, opening = "error", f"A GPU or a GPU build was lost since {source}:"
        advice = _remedy(lost, packages, rebuilt)
    elif len(lines) == len(groups["added"]):
        severity = "info"
    evidence: dict[str, Any] = {"snapshot": source, "not_checked": _unknown_builds(before, now)}
    for key, group in ({"lost": lost} | groups | {"other": other}).items():
        evidence[key] = [each._asdict() for each in group]
    message = "\n  ".join([opening, *lines]) + f"\n{advice}"
    if unknown := evidence["not_checked"]:
        message += (
            f" Not checked: whether {' or '.join(unknown)} had a GPU build, which {source} does "
            "not record. A snapshot from `feedbench doctor --json` does."
        )
    return Finding(Code.ENVIRONMENT_CHANGED, severity, message, evidence)


def _unknown_builds(before: Snapshot, now: Snapshot) -> list[str]:
    """Return the frameworks of unknown earlier build: a run records only those it imported."""
    if before.kind == "doctor":
        return []
    known = _gpu_builds(before)
    return [
        each.name for each in now.frameworks if each.name not in known and not _has_gpu_build(each)
    ]


def _has_gpu_build(framework: Examined) -> bool:
    return framework.probe.build not in (None, "cpu")


def _gpu_builds(snapshot: Snapshot) -> dict[str, str]:
    recorded = {
        name: f"{name} {build.get('version')} ({build_name('cuda', build['cuda'])})"
        for name, build in snapshot.environment.frameworks.items()
        if build.get("cuda")
    }
    return recorded | {
        each.name: label(each) for each in snapshot.frameworks if _has_gpu_build(each)
    }


def _lost_builds(before: Snapshot, now: Snapshot) -> Iterator[Difference]:
    current = {each.name: each for each in now.frameworks}
    reached = {each.name: each.probe.gpus_reached for each in before.frameworks}
    for name, was in _gpu_builds(before).items():
        if not (framework := current.get(name)):
            yield Difference(name, was, f"no {name} is installed")
        elif not (probe := framework.probe).build:
            broken = f"{label(framework)}, which does not get through {last_stage(probe)}"
            yield Difference(name, was, broken)
        elif probe.build == "cpu":
            yield Difference(name, was, label(framework))
        elif probe.gpus_reached < reached.get(name, 0):
            had, has = counted(reached[name], "GPU"), counted(probe.gpus_reached, "GPU")
            yield Difference(name, f"{was} on {had}", f"{label(framework)} on {has}")


def _lost_gpus(old: Environment, new: Environment) -> Iterator[Difference]:
    """Yield a loss only if there are fewer GPUs: each cluster job may be given different ones."""
    if len(new.gpus) < len(old.gpus):
        gone = f"{len(old.gpus) - len(new.gpus)} of the host's GPUs ({_models(old)})"
        yield Difference("GPUs", gone, f"the driver lists {_models(new) or 'none'}")


def _rebuilt(before: Snapshot, now: Snapshot) -> Iterator[Difference]:
    """Yield the frameworks whose build changed, as it can under the same name and version."""
    earlier = {each.name: each for each in before.frameworks if each.probe.build}
    for each in now.frameworks:
        old = earlier.get(each.name) if each.probe.build else None
        if old and (old.probe.build, old.probe.cuda) != (each.probe.build, each.probe.cuda):
            yield Difference(each.name, label(old), label(each))


def _remedy(lost: list[Difference], packages: list[Difference], rebuilt: list[Difference]) -> str:
    names = {each.name for each in lost}
    if "GPUs" in names or not (packages or rebuilt):
        return "See what nvidia-smi lists, and whether this is the same environment, host and job."
    if names & {each.name for each in rebuilt}:
        return (
            "Uninstall both builds and install the earlier one again. Install whatever displaced "
            "it with --no-deps."
        )
    return "If an install did this, put back the versions from before it."


def _conditions(environment: Environment) -> dict[str, str | None]:
    hiding = environment.variables.get("CUDA_VISIBLE_DEVICES")
    return {
        "Python": environment.python,
        "GPUs": _models(environment) or None,
        "driver": environment.gpus[0].driver if environment.gpus else None,
        "CUDA_VISIBLE_DEVICES": None if hiding is None else repr(hiding),
    }


def _models(environment: Environment) -> str:
    counts = Counter(gpu.name for gpu in environment.gpus)
    return ", ".join(f"{count} x {name}" for name, count in sorted(counts.items()))


def _differences(old: Mapping[str, str | None], new: Mapping[str, str | None]) -> list[Difference]:
    every = (
        Difference(name, old.get(name), new.get(name)) for name in sorted(old.keys() | new.keys())
    )
    return [each for each in every if each.before != each.after]
