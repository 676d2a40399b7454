"""The launches of one asv cell, made with the feedbench of the commit under test.

Only its command line and its JSON are used, since those are what every commit keeps.
"""

import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from asv_runner.benchmarks.mark import SkipNotImplemented

from feedbench.errors import flag
from feedbench.pipelines.catalog import READERS, missing_for

_BAD_USAGE = 2


@dataclass(frozen=True)
class Launches:
    folder: Path
    target: str
    options: Mapping[str, object]

    def skip_if_unavailable(self) -> None:
        if reason := unavailable(self.target, str(self.options.get("workload", "classify"))):
            raise NotImplementedError(reason)
        checkout = _checkout()
        if checkout and not (checkout / "feedbench" / "__main__.py").is_file():
            raise NotImplementedError("this commit has no feedbench command")

    def next(self, metric: str) -> float:
        """A metric's n-th call reads launch n, and starts it if no other metric has."""
        self.folder.mkdir(exist_ok=True)
        calls = self.folder / f"{metric}.calls"
        with calls.open("ab") as tally:
            number = tally.tell()
            tally.write(b".")
        saved, log = self.folder / f"{number}.json", self.folder / f"{number}.log"
        if not log.exists():
            done = self._launch(saved)
            log.write_text(json.dumps([done.returncode, done.stdout]))
        status, output = json.loads(log.read_text())
        if status == _BAD_USAGE and _lacks_feature(output):
            print(f"asv: skipped: {output.strip()}")
            raise SkipNotImplemented(output)
        if status:
            sys.exit(f"feedbench run {self.target} ended with status {status}:\n{output}")
        result = json.loads(saved.read_text())
        measured, checkout = Path(result["environment"]["feedbench_path"]), _checkout()
        if checkout and not measured.resolve().is_relative_to(checkout.resolve()):
            sys.exit(f"{measured} was measured, not the commit's own code in {checkout}")
        if result["metrics"].get(metric) is None:
            raise SkipNotImplemented(f"{metric} was not measured")
        return result["metrics"][metric]

    def _launch(self, saved: Path) -> subprocess.CompletedProcess[str]:
        command = [sys.executable, "-P", "-m", "feedbench", "run", self.target, f"--json={saved}"]
        command += [f"{flag(name)}={value}" for name, value in self.options.items()]
        checkout = _checkout()
        return subprocess.run(
            command,
            env=os.environ | ({"PYTHONPATH": str(checkout)} if checkout else {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            check=False,
        )


def unavailable(target: str, workload: str = "classify") -> str | None:
    reader = target.partition(":")[0]
    missing = missing_for(reader, workload) if reader in READERS else []
    return f"not installed: {', '.join(missing)}" if missing else None


def _lacks_feature(output: str) -> bool:
    """A name that an older commit lacks, or a package that it needs. Other refusals fail."""
    return bool(re.search("is not a reader|has no setting|cannot be '|are not installed", output))


def _checkout() -> Path | None:
    """Where asv put the commit. With `--python=same` there is none, and today's code is run."""
    environment = os.environ.get("ASV_ENV_DIR")
    return Path(environment, "project") if environment else None
