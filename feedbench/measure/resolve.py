"""Turn a target and options into a Scenario, or say what is wrong with them."""

import json
import math
import numbers
import os
import shlex
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from feedbench.measure.launch_env import Interpreter
from feedbench.measure.target import expand_sweeps, parse_step, parse_target
from feedbench.model import units
from feedbench.model.errors import UsageError, flag, nearest
from feedbench.model.scenario import Scenario
from feedbench.pipelines.catalog import (
    DATA_NEEDS,
    INDEX_NEEDS,
    LOADER_OPTIONS,
    READERS,
    WORKLOADS,
    Setting,
    missing_packages,
    reader_module,
)

FIXED_STEPS = (8, 200)
_TIMED_S = 1.5
_WHOLE_NUMBERS = {
    "gpus": (1, 256),
    "batch_size": (1, 2**20),
    "workers": (0, 1024),
    "seed": (0, 2**31 - 1),
    "samples": (1, 10**8),
    "steps": (1, 10**6),
    "epochs": (1, 10**5),
}
_NUMBERS = {"step_time": (0.0, 3600.0), "host_share": (0.0, 1.0), "timeout": (0.1, 10.0**6)}
_CHOICES = {
    "workload": tuple(WORKLOADS),
    "device": ("emulated", "cpu", "cuda"),
    "feed": ("per-gpu", "shared"),
    "model": ("small", "resnet50"),
}
_SWITCHES = ("cold", "skip_bad")
_OPTIONS = (
    *_WHOLE_NUMBERS,
    *_NUMBERS,
    *_CHOICES,
    *_SWITCHES,
    "data",
    "id_key",
    "memory_limit",
    "step",
)


def resolve(text: str, options: Mapping[str, Any], python: Interpreter | None = None) -> Scenario:
    if not isinstance(text, str):
        raise UsageError(f"the target must be text, such as 'torch' or 'loader.py:build': {text!r}")
    if len(expand_sweeps(text)) > 1:
        raise UsageError(f"{text} is a sweep, which `feedbench compare` takes. Quote a literal |.")
    target = parse_target(text)
    given = {name: value for name, value in options.items() if value is not None}
    settings = _plain_settings(given.pop("set", {})) | target.settings
    for name in _OPTIONS if target.reader else LOADER_OPTIONS:
        if name in settings:
            value = settings.pop(name)
            given[name] = str(value) if name == "data" else value  # A folder may be named 2024.
    values = {name: _checked(name, value) for name, value in given.items()}
    if "steps" in values and "epochs" in values:
        raise UsageError("--steps and --epochs both set how long to run; give one of them")
    if target.reader:
        _check_reader(target.reader, values.get("workload", "classify"), settings, python)
    elif values.get("skip_bad"):
        raise UsageError("--skip-bad is for the reference readers; your loader opens its own files")
    workload = WORKLOADS[values.get("workload", "classify")]
    if values.get("device", "emulated") != "emulated":
        _check_real(values, target.reader, settings, python)
    elif needless := [name for name in ("step", "model") if name in values]:
        raise UsageError(f"{flag(needless[0])} runs a real step, so it needs --device cuda or cpu")
    elif "step_time" in values:
        values["step_time_source"] = "--step-time"
    else:
        values.setdefault("host_share", workload.host_share)
    return Scenario(
        target=text,
        module=reader_module(target.reader, settings) if target.reader else target.module,
        function=target.function,
        reader=target.reader,
        workload_version=workload.version if target.reader else None,
        settings=settings,
        python=python.executable if python else None,
        **values,
    )


def as_flags(options: Mapping[str, Any]) -> list[str]:
    """The same options for the command line."""
    words = []
    for name, value in options.items():
        if name == "set":
            words += [
                f"--set={key}={json.dumps(each, ensure_ascii=False)}" for key, each in value.items()
            ]
        elif value is not None and value is not False:
            words.append(flag(name) if value is True else f"{flag(name)}={value}")
    return words


def with_fixed_work(scenario: Scenario) -> Scenario:
    """Or a loader that grows would have a peak that depends on how soon its timing settled."""
    if scenario.steps or scenario.epochs:
        return scenario
    least, most = FIXED_STEPS
    wanted = _TIMED_S / max(scenario.step_time, 1e-3) if scenario.step_time is not None else 0
    return replace(scenario, steps=min(most, max(least, round(wanted))))


def _checked(name: str, value: Any) -> Any:
    if name in _WHOLE_NUMBERS:
        return whole_number(flag(name), value, *_WHOLE_NUMBERS[name])
    if name in _NUMBERS:
        least, most = _NUMBERS[name]
        if not _is_number(value) or not least <= value <= most:
            raise UsageError(f"{flag(name)} must be from {least:g} to {most:,.0f}, not {value!r}")
        return float(value)
    if name in _CHOICES:
        return _choice(flag(name), value, _CHOICES[name])
    if name in _SWITCHES:
        return _switch(flag(name), value)
    if name in ("data", "id_key"):
        if not isinstance(value, str | os.PathLike) or not str(value) or "\0" in str(value):
            raise UsageError(f"{flag(name)} must be some text, not {value!r}")
        return os.fspath(value)
    if name == "step":
        return parse_step(value)
    if name == "memory_limit":
        return _memory_limit(value)
    raise UsageError(f"there is no option {name!r}. {nearest(name, (*_OPTIONS, 'set'))}")


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def whole_number(label: str, value: Any, least: int, most: int) -> int:
    if not _is_number(value) or not least <= value <= most or value != int(value):
        raise UsageError(f"{label} must be a whole number from {least} to {most:,}, not {value!r}")
    return int(value)


def _choice(label: str, value: Any, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise UsageError(f"{label} cannot be {value!r}. {nearest(str(value), choices)}")
    return value


def _memory_limit(value: Any) -> int:
    try:
        limit = units.parse_size(str(value))
    except ValueError as error:
        raise UsageError(f"--memory-limit: {error}") from None
    if not 2**20 <= limit < 2**60:
        raise UsageError(f"--memory-limit {value} is {units.size(limit)}; give a size such as 2GiB")
    return limit


def _plain_settings(settings: Any) -> dict[str, Any]:
    if not isinstance(settings, Mapping):
        raise UsageError(f"set must map names to values, not {settings!r}")
    for name, value in settings.items():
        finite = isinstance(value, float) and math.isfinite(value)
        if not isinstance(name, str) or not (finite or isinstance(value, str | int)):
            raise UsageError(f"the setting {name!r} must be text, a number or a boolean: {value!r}")
    return dict(settings)


def _check_reader(
    name: str, workload: str, settings: dict[str, Any], python: Interpreter | None
) -> None:
    reader = READERS[name]
    if reader.workloads and workload not in reader.workloads:
        raise UsageError(
            f"{name} does not offer --workload {workload}, only {', '.join(reader.workloads)}"
        )
    known = reader.settings | WORKLOADS[workload].settings
    for key, value in settings.items():
        if key not in known:
            hint = nearest(key, (*known, *LOADER_OPTIONS))
            raise UsageError(f"{name} has no setting {key!r} for {workload}. {hint}")
        settings[key] = _setting(f"{name}'s {key}", value, known[key])
    tutorial = settings.get("transform") == "torchvision"
    if tutorial and workload != "classify":
        raise UsageError("transform=torchvision is for --workload classify")
    if settings.get("cache_at") == "after" and settings.get("shuffle_at") == "before":
        raise UsageError("shuffle_at=before with cache_at=after would repeat one order for ever")
    needs = (
        *reader.needs,
        *["torchvision"] * tutorial,
        *DATA_NEEDS,
        *INDEX_NEEDS,
        *WORKLOADS[workload].needs,
    )
    if missing := missing_packages(*needs, absent=python.absent if python else None):
        pip = f"{shlex.quote(python.executable)} -m pip" if python else "pip"
        raise UsageError(
            f"the {name} reader needs packages that are not installed. "
            f"Run: {pip} install {' '.join(missing)}"
        )


def _check_real(
    values: Mapping[str, Any],
    reader: str | None,
    settings: dict[str, Any],
    python: Interpreter | None,
) -> None:
    device = values["device"]
    if emulation := [name for name in ("step_time", "host_share") if name in values]:
        raise UsageError(
            f"{flag(emulation[0])} is for emulation; --device {device} times a real step"
        )
    if "step" in values and "model" in values:
        raise UsageError("--step brings its own model, so it takes no --model")
    if values.get("model") == "resnet50":
        if values.get("workload", "classify") != "classify":
            raise UsageError("--model resnet50 is for --workload classify")
        in_torch = reader and READERS[reader].framework == "torch"
        if in_torch and missing_packages("torchvision", absent=python.absent if python else None):
            raise UsageError("--model resnet50 needs a package. Run: pip install torchvision")
    if device == "cuda" and reader == "torch":
        settings.setdefault("pin", True)


def _setting(label: str, value: Any, setting: Setting) -> Any:
    if setting.least is not None and not (setting.choices and isinstance(value, str)):
        return whole_number(label, value, setting.least, 10**9)
    return _choice(label, value, setting.choices) if setting.choices else _switch(label, value)


def _switch(label: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"{label} must be true or false, not {value!r}")
    return value
