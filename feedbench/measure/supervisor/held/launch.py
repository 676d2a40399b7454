"""Hold back one launch's writes and uploads, and say afterwards what they were."""

import os
import shutil
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from feedbench.measure.protocol import Held
from feedbench.measure.rank.held import STACKS
from feedbench.measure.spec import LaunchSpec
from feedbench.measure.supervisor.failure import RunFailed
from feedbench.measure.supervisor.held import findings
from feedbench.measure.supervisor.held.sink import Sink
from feedbench.model.findings import Finding
from feedbench.model.units import MIB
from feedbench.system import procfs
from feedbench.system.overlay.holder import Holder

_LEAST_FREE = 1024 * MIB  # Of the disk that holds the writes, or half of what was free if less.
_MOST_OVERHEAD = 0.02
_LEAST_OVERHEAD_S = 0.1


class HeldLaunch:
    """Create it before any thread: this process forks, and goes on as its holder's child."""

    def __init__(self, spec: LaunchSpec, side: Path) -> None:
        self._spec = spec
        self._stacks = os.path.join(spec.scratch, STACKS)
        ledger = os.path.join(spec.scratch, "segments")
        self._holder = Holder(side, [spec.scratch], ledger, self._stacks)
        self._holder.check()
        self._sink = Sink()
        self._least_free = min(_LEAST_FREE, shutil.disk_usage(side).free // 2)
        self._began: float | None = None
        self._overhead: Callable[[], tuple[float, float]] = lambda: (0.0, 0.0)

    @property
    def for_ranks(self) -> Held:
        return Held(self._holder.door.fileno(), self._sink.port)

    def variables(self, given: Mapping[str, str]) -> dict[str, str]:
        """Return a rank's environment, in which no experiment tracker reaches its server."""
        of_the_server = ("MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID")
        kept = {name: value for name, value in given.items() if name not in of_the_server}
        return self._holder.variables(kept) | {
            "WANDB_MODE": "disabled",
            "MLFLOW_TRACKING_URI": Path(self._spec.scratch, "mlruns").absolute().as_uri(),
            "MLFLOW_ALLOW_FILE_STORE": "true",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "COMET_MODE": "DISABLED",
            "COMET_START_ONLINE": "0",
            "COMET_AUTO_LOG_DISABLE": "1",
            "CLEARML_OFFLINE_MODE": "1",
        }

    def note_batch(self, cpu_seconds: Callable[[], float | None]) -> None:
        """The first batch ends the start-up. `cpu_seconds` gives the ranks' CPU time."""
        if self._began:
            return

        def clocks() -> tuple[float, ...]:
            holder_s = procfs.cpu_seconds(self._holder.pid)
            return holder_s or 0.0, time.monotonic(), cpu_seconds() or 0.0

        def overhead() -> tuple[float, float]:
            holder_s, *spans = (now - then for now, then in zip(clocks(), first, strict=True))
            return holder_s, max(spans)

        self._began, self._overhead, first = time.time(), overhead, clocks()

    def check_disk(self) -> None:
        if (free := shutil.disk_usage(self._holder.folder).free) < self._least_free:
            raise RunFailed.of(findings.disk_nearly_full(self._holder.folder, free))

    def with_findings(self, found: list[Finding]) -> list[Finding]:
        """Return a launch's findings with those about its writes. The first may be a failure's."""
        holder_s, span_s = self._overhead()
        changes = self._holder.settle(self._began)
        stacks = procfs.read(self._stacks) or b""
        names = findings.Names(self._spec.env)
        if found and (cause := findings.too_large(found[0], changes.too_large, stacks, names)):
            found = [cause, *found[1:]]
        if holder_s > max(_LEAST_OVERHEAD_S, _MOST_OVERHEAD * span_s):
            found = [*found, findings.overhead(holder_s / span_s)]
        discarded = findings.discarded(changes.listed, self._sink.requests, self._began, names)
        return [*found, discarded] if discarded else found
