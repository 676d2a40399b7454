"""Compare the targets, write the files and show the ranking."""

from feedbench.commands.compare import entry, view
from feedbench.commands.compare.options import Options
from feedbench.measure.cluster.rendezvous import require_one_host
from feedbench.model.errors import RUN_FAILED
from feedbench.report import terminal
from feedbench.report.outputs import Outputs


def main(options: Options) -> int:
    require_one_host("compare")
    own = {"python": options.python, "rounds": options.rounds}
    plan = entry.plan(options.targets, options.scenario | own)
    outputs = Outputs(
        json=options.json, html=options.html, csv=options.csv, markdown=options.markdown
    )
    try:
        with terminal.progress_display() as shown:
            comparison = entry.launch_rounds(plan, shown, outputs.save_so_far)
    except entry.StoppedEarly as stopped:
        comparison = stopped.comparison
    try:
        outputs.write(
            comparison,
            html=lambda: view.page(comparison),
            csv=lambda: view.csv_file(comparison),
            markdown=lambda: view.markdown(comparison),
        )
    finally:
        view.show(comparison, outputs.console)
    return RUN_FAILED if any(row.status == "failed" for row in comparison.ranking) else 0
