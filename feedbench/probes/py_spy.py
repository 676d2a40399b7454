"""Let py-spy, which the supervisor starts, sample a rank and its workers."""

import os
from dataclasses import dataclass

from feedbench.probes.probe import Probe, Recorder
from feedbench.system import procfs


@dataclass(eq=False)
class PySpy(Probe):
    in_workers = True  # No process inherits the permission.
    supervisor: int | None = None

    def start(self, recorder: Recorder) -> None:
        self.supervisor = self.supervisor or os.getppid()
        procfs.allow_tracing_by(self.supervisor)
