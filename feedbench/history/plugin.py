"""An asv plugin: measure each commit with the packages of the Python that runs asv.

Nothing is built or installed. That spares a second copy of the frameworks, and measures the very
builds that the user trains with.
"""

import os
import sys
from pathlib import Path
from typing import Any

from asv import environment, util
from asv.console import log
from asv.machine import Machine, MachineCollection

import feedbench
from feedbench.history.launches import unavailable
from feedbench.measure import host
from feedbench.pipelines.catalog import REFERENCE_READERS

_FRAMEWORKS = ("torch", "tensorflow", "tensorflow-cpu", "paddlepaddle", "paddlepaddle-gpu")


def setup() -> None:
    """Record this machine, which asv would otherwise prompt for."""
    try:
        MachineCollection.load(Machine.get_unique_machine_name())
    except util.UserError:
        defaults = Machine.get_defaults()
        MachineCollection.save(defaults["machine"], defaults)


def framework_versions() -> dict[str, str]:
    return {name: version for name, version in host.packages().items() if name in _FRAMEWORKS}


class RunningPython(environment.Environment):
    """The frameworks' versions and the device are in its name, so unlike series never join."""

    tool_name = "feedbench"

    def __init__(
        self, conf: Any, python: str, requirements: dict[str, str], tagged_env_vars: Any
    ) -> None:
        running = f"{sys.version_info.major}.{sys.version_info.minor}"
        if requirements or python != running:
            raise util.UserError(
                "The feedbench environment is the running Python and its packages, so it takes no "
                "`pythons` or `req` matrix. Run asv from each environment that you want measured."
            )
        self._requirements = framework_versions() | {"device": "emulated"}
        super().__init__(conf, python, self._requirements, tagged_env_vars)

    def _setup(self) -> None:
        os.makedirs(self._path, exist_ok=True)

    def create(self) -> None:
        if not self._is_setup:
            for reader in REFERENCE_READERS:
                if reason := unavailable(reader):
                    log.warning(f"The {reader} reader is skipped and shows as n/a ({reason})")
        super().create()

    def find_executable(self, executable: str) -> str:
        return sys.executable if executable in ("python", "pip") else util.which(executable)

    def run(self, args: list[str], **kwargs: Any) -> Any:
        # The suite is always today's; it launches the commit's own feedbench.
        today = str(Path(feedbench.__file__).parent.parent)
        installed = any(Path(entry) == Path(today) for entry in sys.path[1:])
        variables = dict(kwargs.pop("env", os.environ)) | (
            {} if installed else {"ASV_PYTHONPATH": today}
        )
        return self.run_executable("python", args, env=variables, **kwargs)
