"""Diagnose one loader, write the files and show the findings."""

from feedbench.commands.diagnose import view
from feedbench.commands.diagnose.entry import run_checks
from feedbench.commands.diagnose.options import Options
from feedbench.measure.cluster.rendezvous import require_one_host
from feedbench.measure.launch import Interrupted
from feedbench.measure.resolve import resolve
from feedbench.model.errors import FAULT_FOUND, RUN_FAILED
from feedbench.model.findings import has_error
from feedbench.report import so_far, terminal
from feedbench.report.outputs import Outputs


def main(options: Options) -> int:
    require_one_host("diagnose")
    scenario = resolve(options.target, options.scenario)
    outputs = Outputs(json=options.json, html=options.html)
    try:
        with (
            terminal.progress_display() as shown,
            so_far.saving(outputs, "diagnose", shown) as saved,
        ):
            result = run_checks(scenario, saved)
    except Interrupted as interrupted:
        result = interrupted.result
    try:
        outputs.write(result, html=lambda: view.page(result))
    finally:
        view.show(result, outputs.console)
    if result.status == "failed":
        return RUN_FAILED
    return FAULT_FOUND if has_error(result.findings) else 0
