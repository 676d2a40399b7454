"""Check that each installed framework reaches a GPU, and say why not."""

from pathlib import Path

from msgspec.structs import replace

from feedbench.commands.doctor import findings, since
from feedbench.commands.doctor.options import Options
from feedbench.frameworks.registry import FRAMEWORKS
from feedbench.measure.installs.distributions import Packages
from feedbench.measure.installs.examination import environment_of, examine_framework, read_driver
from feedbench.measure.installs.snapshot import Snapshot
from feedbench.model.errors import UsageError
from feedbench.model.findings import gravest_first
from feedbench.model.progress import OnProgress, Progress


def examine(options: Options, on_progress: OnProgress) -> Snapshot:
    before = _read(options.since) if options.since else None
    packages = Packages()
    examined = []
    for name in filter(packages.has, FRAMEWORKS):
        on_progress(Progress(f"checking {name}"))
        examined.append(examine_framework(name, packages, options.timeout))
    now = Snapshot(environment=environment_of(examined), driver=read_driver(), frameworks=examined)
    found = findings.of_snapshot(now, options.require_gpu)
    if before and (changed := since.changes(before, now, str(options.since))):
        found.insert(0, changed)
    return replace(now, findings=gravest_first(found))


def _read(path: Path) -> Snapshot:
    try:
        snapshot = Snapshot.load(path)
    except UsageError as error:
        raise UsageError(f"--since: {error}. `feedbench doctor --json FILE` saves one.") from None
    if not snapshot.environment.packages:
        raise UsageError(f"--since: {path} lists no packages, so there is nothing to compare with")
    return snapshot
