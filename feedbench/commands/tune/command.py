"""Tune a loader, write the files and show the change to make."""

from feedbench.commands.tune import entry, plan, view
from feedbench.commands.tune.options import Options
from feedbench.measure.cluster.rendezvous import require_one_host
from feedbench.model.errors import RUN_FAILED
from feedbench.model.findings import INTERRUPTED
from feedbench.report import terminal
from feedbench.report.outputs import Outputs


def main(options: Options) -> int:
    require_one_host("tune")
    own = {name: getattr(options, name) for name in ("vary", "allow_reorder", "budget", "host")}
    planned = plan.of(options.target, options.scenario | own)
    outputs = Outputs(json=options.json, html=options.html)
    with terminal.progress_display() as shown, outputs.restored_on_error():
        tuner = entry.Tuner(planned, shown, outputs.save_so_far)
        try:
            tuning = tuner.run()
        except KeyboardInterrupt:
            tuning = tuner.so_far(INTERRUPTED)
    try:
        outputs.write(tuning, html=lambda: view.page(tuning))
    finally:
        view.show(tuning, outputs.console)
    return RUN_FAILED if tuning.status == "failed" else 0
