"""Examine the installs, save the snapshot and show the findings."""

from feedbench.commands.doctor import view
from feedbench.commands.doctor.entry import examine
from feedbench.commands.doctor.options import Options
from feedbench.model.errors import FAULT_FOUND
from feedbench.model.findings import has_error
from feedbench.report import terminal
from feedbench.report.outputs import Outputs


def main(options: Options) -> int:
    outputs = Outputs(json=options.json)
    with terminal.progress_display() as shown:
        snapshot = examine(options, shown)
    try:
        outputs.write(snapshot)
    finally:
        view.show(snapshot, options.since, outputs.console)
    return FAULT_FOUND if has_error(snapshot.findings) else 0
