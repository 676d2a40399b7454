"""Let the metrics of one `(reader, gpus)` share launches. Runs in asv's benchmark process."""

import json
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asv_runner.benchmarks.mark import SkipNotImplemented

from feedbench.history import env_vars
from feedbench.model.errors import UsageError
from feedbench.pipelines.catalog import READERS, missing_for
from feedbench.system import logs


@dataclass(frozen=True)
class Launches:
    folder: Path
    target: str
    options: Mapping[str, Any]
    suite: str = ""  # As asv names it.

    def skip_if_unavailable(self) -> None:
        workload = str(self.options.get("workload", "classify"))
        if reason := unavailable(self.target, workload, self.options.get("gpus", 1)):
            raise NotImplementedError(reason)

    def next(self, metric: str) -> tuple[float, float | None]:
        """Return the metric's value, and the seconds that the host then took for fixed work.

        A metric's n-th call reads launch n, and starts it if no other metric has.
        """
        self.folder.mkdir(exist_ok=True)
        with (self.folder / f"{metric}.calls").open("ab") as tally:
            saved = self.folder / f"{tally.tell()}.json"
            tally.write(b".")
        if not saved.exists():
            saved.write_text(json.dumps(self._launch()))
        outcome = json.loads(saved.read_text())
        # `asv find` steps over a commit that fails, but takes a skipped one for the fastest.
        if "skipped" in outcome and not os.environ.get(env_vars.FIND):
            print(f"asv: skipped: {outcome['skipped']}")
            raise SkipNotImplemented(outcome["skipped"])
        if "metrics" not in outcome:
            sys.exit(f"{self.target}: {outcome.get('failed') or outcome['skipped']}")
        if outcome["metrics"][metric] is None:
            raise SkipNotImplemented(f"{metric} was not measured")
        return outcome["metrics"][metric], outcome["host_s"]

    def _launch(self) -> dict[str, Any]:
        # Imported here, since most calls only read a launch that is done.
        from feedbench.history import needs_log
        from feedbench.history.at_commit import measure
        from feedbench.measure.other_commit import CommitLacksLoader
        from feedbench.system.host_speed import HostSpeed

        if os.environ.get(env_vars.VERBOSE):
            logs.enable()
        options, speed = env_vars.options_for(env_vars.chosen_device(), self.options), HostSpeed()
        try:
            result = measure(self.target, options, speed)
        except CommitLacksLoader as lack:
            return {"skipped": f"this commit {lack}"}
        except UsageError as error:
            return {"failed": str(error)}
        if result.status == "failed":
            return {"failed": f"{result.findings[0].code}: {result.findings[0].message}"}
        needs_log.append((self.suite, self.target, result.scenario.gpus), result)
        return {"metrics": result.to_dict()["metrics"], "host_s": speed.seconds}


def unavailable(target: str, workload: str = "classify", gpus: int = 1) -> str | None:
    """Return why this host cannot run the target, or None if it can."""
    reader = target.partition(":")[0]
    if missing := missing_for(reader, workload) if reader in READERS else []:
        return f"not installed: {', '.join(missing)}"
    if env_vars.chosen_device() == "cuda":
        from feedbench.system import nvml

        if 0 < (present := len(nvml.visible())) < gpus:  # With none at all, the launch fails.
            return f"{gpus} GPUs are more than this host's {present}"
    return None
