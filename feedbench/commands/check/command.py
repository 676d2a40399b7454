"""Check the working tree against the base, write the files and report."""

from feedbench.commands.check import view
from feedbench.commands.check.entry import Checker
from feedbench.commands.check.options import Options
from feedbench.measure.cluster.rendezvous import require_one_host
from feedbench.model.errors import FAULT_FOUND, RUN_FAILED
from feedbench.report import terminal
from feedbench.report.outputs import Outputs


def main(options: Options) -> int:
    require_one_host("check")
    checker = Checker(options)
    outputs = Outputs(json=options.json, markdown=options.markdown)
    with terminal.progress_display() as shown:
        check = checker.run(shown, outputs.save_so_far)
    try:
        outputs.write(check, markdown=lambda: view.as_markdown(check))
    finally:
        view.show(check, outputs.console)
    if check.outcome == "regression" or (check.outcome == "unclear" and options.strict):
        return FAULT_FOUND
    return RUN_FAILED if check.outcome == "failed" else 0
