"""The environment variables that steer an asv run."""

import os
import sys

DEVICE = "emulated"
FINDING_VARIABLE = "FEEDBENCH_ASV_FIND"  # The plugin's own word to the suite.


def chosen_device() -> str:
    return _choice("FEEDBENCH_DEVICE", (DEVICE, "cpu", "cuda")) or DEVICE


def wants_full_grid() -> bool:
    return bool(_choice("FEEDBENCH_GRID", ("full",)))


def machine_name() -> str | None:
    return os.environ.get("FEEDBENCH_MACHINE") or None


def _choice(variable: str, choices: tuple[str, ...]) -> str:
    chosen = os.environ.get(variable, "")
    if chosen and chosen not in choices:
        sys.exit(f"{variable} is {chosen!r}; set it to {' or '.join(choices)}, or unset it")
    return chosen
