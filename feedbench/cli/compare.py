"""feedbench compare"""

from pathlib import Path
from typing import Annotated, Any

import typer

from feedbench.cli import common
from feedbench.cli.common import option


@common.with_shared_options
def compare(
    targets: Annotated[
        list[str],
        typer.Argument(
            help="Readers or file.py:function, baseline first. 'torch:workers=1|2' sweeps."
        ),
    ],
    gpus: common.GpuCounts = None,
    python: Annotated[
        list[str] | None, option("Measure in this Python or venv; repeat it, old first.", "PATH")
    ] = None,
    rounds: Annotated[
        int | None, option("Launches of each (default: 2 to 7, by time).", "N")
    ] = None,
    steps: common.FixedSteps = None,
    json: common.Json = None,
    html: common.Html = None,
    csv: Annotated[Path | None, option("Write the ranking as CSV.", "FILE", "--csv")] = None,
    markdown: common.Markdown = None,
    **shared: Any,
) -> None:
    """Rank several loaders by speed and memory, with intervals."""
    from feedbench.compare import view
    from feedbench.compare.entry import StoppedEarly, plan, run
    from feedbench.measure.cluster.rendezvous import require_one_host
    from feedbench.model.stored import encode
    from feedbench.report import terminal
    from feedbench.report.html import comparison_page

    require_one_host("compare")
    options = common.scenario_options(shared, gpus=gpus, python=python, rounds=rounds, steps=steps)
    planned = plan(targets, options)
    outputs = common.Outputs(json=json, html=html, csv=csv, markdown=markdown)
    try:
        with terminal.progress_display(terminal.console(stderr=True)) as shown:
            comparison = run(planned, shown)
    except StoppedEarly as stopped:
        comparison = stopped.comparison
    try:
        outputs.write(
            json=lambda: encode(comparison),
            html=lambda: comparison_page(comparison),
            csv=lambda: view.csv_file(comparison),
            markdown=lambda: view.markdown(comparison),
        )
    finally:
        view.show(comparison, terminal.console(stderr=outputs.take_stdout))
    if any(row.status == "failed" for row in comparison.ranking):
        raise typer.Exit(common.RUN_FAILED)
