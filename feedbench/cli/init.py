"""feedbench init"""

from typing import Annotated, Any

import typer

from feedbench.cli import common


@common.with_shared_options
def init(
    target: common.Target,
    workflow: Annotated[
        bool, typer.Option("--workflow", help="Also write a GitHub Actions workflow.")
    ] = False,
    gpus: common.GpuCounts = None,
    steps: common.FixedSteps = None,
    **shared: Any,
) -> None:
    """Set up asv in this repository, to track a loader across its commits."""
    from feedbench.history.init.entry import set_up
    from feedbench.report.terminal import console, plain

    options = common.scenario_options(shared, gpus=gpus, steps=steps)
    for line in set_up(target, options, workflow):
        console().print(plain(line), soft_wrap=True)
