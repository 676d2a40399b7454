"""Read the environment variables that steer an asv run, in asv and in its benchmark process."""

import os
import sys
from collections.abc import Mapping
from typing import Any

# The plugin sets these, to tell the benchmark process of `asv find` and of `asv --verbose`.
FIND = "FEEDBENCH_ASV_FIND"
VERBOSE = "FEEDBENCH_ASV_VERBOSE"
PROFILE = "FEEDBENCH_ASV_PROFILE"  # Set for the last round of each commit.
HELD_IN = "FEEDBENCH_ASV_HELD_IN"  # Where the launches of the commit hold back their writes.


def chosen_device() -> str:
    return _choice("FEEDBENCH_DEVICE", ("emulated", "cpu", "cuda")) or "emulated"


def chosen_grid() -> str:
    return _choice("FEEDBENCH_GRID", ("failures", "full"))


def options_for(device: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that apply on this device: those of an emulated step, or a real one."""
    others = ("model", "step") if device == "emulated" else ("step_time", "gpu_model", "host_share")
    kept = {name: value for name, value in options.items() if name not in others}
    return kept | {"device": device}


def _choice(variable: str, choices: tuple[str, ...]) -> str:
    chosen = os.environ.get(variable, "")
    if chosen and chosen not in choices:
        sys.exit(f"{variable} is {chosen!r}; set it to {' or '.join(choices)}, or unset it")
    return chosen
