"""Check the options of `tune`, before anything is launched."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from feedbench.measure.resolve import resolve
from feedbench.measure.target import expand_sweeps, parse_set
from feedbench.model.errors import UsageError, flag
from feedbench.model.forecast import PlannedHost, parse_host
from feedbench.model.options import boolean, number
from feedbench.model.scenario import LOADER_OPTIONS, OPTIONS, Scenario


@dataclass(frozen=True)
class Plan:
    scenario: Scenario  # With another host in view, it has one GPU, and `gpus` has that host's.
    gpus: int
    host: PlannedHost | None
    vary: dict[str, list[Any]]
    may_reorder: bool
    budget_s: float | None


def of(target: Any, options: Mapping[str, Any]) -> Plan:
    given = {name: value for name, value in options.items() if value is not None}
    vary = _values_to_vary(given.pop("vary", {}))
    may_reorder = boolean("--allow-reorder", given.pop("allow_reorder", False))
    budget_s = number(1, 10**6)("--budget", given.pop("budget")) if "budget" in given else None
    host = parse_host(given.pop("host")) if "host" in given else None
    if given.get("device", "emulated") != "emulated":
        raise UsageError(
            "tune emulates the step, so it takes no --device. `feedbench run --device cuda` prints "
            "the --step-time and --host-share to give it."
        )
    scenario = resolve(target, given)
    given["workload"] = scenario.workload  # So that the data is not looked at again.
    if scenario.step_time == 0:
        raise UsageError("tune needs a --step-time above 0, which is the step to keep up with")
    for key, values in vary.items():
        if key in OPTIONS and key not in LOADER_OPTIONS:
            raise UsageError(f"--vary is for the loader's own settings, and not for {flag(key)}")
        for value in values:
            resolve(target, given | {"set": given.get("set", {}) | {key: value}})
    here = replace(scenario, gpus=1) if host else scenario
    return Plan(here, scenario.gpus, host, vary, may_reorder, budget_s)


def _values_to_vary(given: Any) -> dict[str, list[Any]]:
    """Return each setting's values, from texts such as `KEY=A|B` or a mapping to lists."""
    if isinstance(given, Mapping) and all(isinstance(v, list | tuple) for v in given.values()):
        return {key: list(values) for key, values in given.items()}
    vary: dict[str, list[Any]] = {}
    for text in given if isinstance(given, list | tuple) else [given]:
        key, equals, values = str(text).partition("=")
        if not (isinstance(text, str) and key.strip() and equals and values):
            raise UsageError(f"--vary {text!r} is not KEY=A|B")
        for each in expand_sweeps(text):
            [(key, value)] = parse_set([each]).items()
            vary.setdefault(key, []).append(value)
    return vary
