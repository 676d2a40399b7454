"""feedbench diagnose"""

from typing import Annotated, Any

import typer

from feedbench.cli import common
from feedbench.cli.common import option
from feedbench.model.findings import has_error


@common.with_shared_options
def diagnose(
    target: common.Target,
    epochs: Annotated[
        int | None, option("Whole epochs to follow, 3 at least (default: 3, or 25 s).", "N")
    ] = None,
    steps: common.FixedSteps = None,
    json: common.Json = None,
    html: common.Html = None,
    **shared: Any,
) -> None:
    """Say why memory grows, why a worker died, and whether the data is right."""
    from feedbench.diagnose.entry import diagnose as run_checks
    from feedbench.measure.cluster.rendezvous import require_one_host
    from feedbench.measure.launch import Interrupted
    from feedbench.measure.resolve import resolve
    from feedbench.report import terminal

    require_one_host("diagnose")
    scenario = resolve(target, common.scenario_options(shared, epochs=epochs, steps=steps))
    outputs = common.Outputs(json=json, html=html)
    try:
        with terminal.progress_display(terminal.console(stderr=True)) as shown:
            result = run_checks(scenario, shown)
    except Interrupted as interrupted:
        result = interrupted.result
    common.deliver(result, outputs)
    if result.status == "failed":
        raise typer.Exit(common.RUN_FAILED)
    if has_error(result.findings):
        raise typer.Exit(common.FAULT_FOUND)
