"""Check the working tree against the base, write the files and show the outcome."""

from feedbench.check import view
from feedbench.check.entry import Checker
from feedbench.check.options import Options
from feedbench.measure.cluster.rendezvous import require_one_host
from feedbench.model.errors import FAULT_FOUND, RUN_FAILED
from feedbench.report import terminal
from feedbench.report.outputs import Outputs


def main(options: Options) -> int:
    require_one_host("check")
    checker = Checker(options)
    outputs = Outputs(json=options.json, markdown=options.markdown)
    with terminal.progress_display() as shown:
        check = checker.run(shown)
    try:
        outputs.write(check, markdown=lambda: view.as_markdown(check))
    finally:
        view.show(check, outputs.console)
    statuses = {
        "failed": RUN_FAILED,
        "regression": FAULT_FOUND,
        "unclear": FAULT_FOUND * options.strict,
    }
    return statuses.get(check.outcome, 0)
