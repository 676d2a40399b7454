"""The environment variables that steer an asv run."""

import os
import sys
from collections.abc import Mapping
from typing import Any

FINDING_VARIABLE = "FEEDBENCH_ASV_FIND"  # The plugin's own word to the suite.
VERBOSE_VARIABLE = "FEEDBENCH_ASV_VERBOSE"  # Likewise, for asv's own --verbose.


def chosen_device() -> str:
    return _choice("FEEDBENCH_DEVICE", ("emulated", "cpu", "cuda")) or "emulated"


def options_for(device: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """A suite has options for an emulated step and a real one. Each run takes its own."""
    others = ("model", "step") if device == "emulated" else ("step_time", "host_share")
    return {name: value for name, value in options.items() if name not in others} | {
        "device": device
    }


def wants_full_grid() -> bool:
    return _grid() == "full"


def wants_known_failures() -> bool:
    return bool(_grid())


def machine_name() -> str | None:
    return os.environ.get("FEEDBENCH_MACHINE") or None


def _grid() -> str:
    return _choice("FEEDBENCH_GRID", ("failures", "full"))


def _choice(variable: str, choices: tuple[str, ...]) -> str:
    chosen = os.environ.get(variable, "")
    if chosen and chosen not in choices:
        sys.exit(f"{variable} is {chosen!r}; set it to {' or '.join(choices)}, or unset it")
    return chosen
