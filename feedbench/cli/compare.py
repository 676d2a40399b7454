"""feedbench compare"""

from pathlib import Path
from typing import Annotated

import typer

from feedbench.cli import common
from feedbench.cli.common import option


def compare(
    targets: Annotated[
        list[str],
        typer.Argument(
            help="Readers or file.py:function, baseline first. 'torch:workers=1|2' sweeps."
        ),
    ],
    workload: common.Workload = None,
    data: common.Data = None,
    gpus: Annotated[str | None, option("GPU counts, such as 1,4,8 (default: 1).", "N,...")] = None,
    rounds: Annotated[
        int | None, option("Launches of each (default: 2 to 7, by time).", "N")
    ] = None,
    device: common.Device = None,
    feed: common.Feed = None,
    batch_size: common.BatchSize = None,
    workers: common.Workers = None,
    step_time: common.StepTime = None,
    host_share: common.HostShare = None,
    steps: Annotated[int | None, option("Steps to time (default: 8 or more).", "N")] = None,
    epochs: common.Epochs = None,
    samples: common.Samples = None,
    seed: common.Seed = None,
    settings: common.Set = None,
    cold: common.Cold = False,
    skip_bad: common.SkipBad = False,
    id_key: common.IdKey = None,
    memory_limit: common.MemoryLimit = None,
    timeout: common.Timeout = None,
    json: common.Json = None,
    html: common.Html = None,
    csv: Annotated[Path | None, option("Write the ranking as CSV.", "FILE", "--csv")] = None,
    markdown: Annotated[Path | None, option("Write it as Markdown.", "FILE", "--markdown")] = None,
) -> None:
    """Rank several loaders by speed and memory, with intervals."""
    options = common.scenario_options(locals())

    from feedbench.report import ranking, terminal
    from feedbench.report.html import comparison_page
    from feedbench.rounds import StoppedEarly, plan, run
    from feedbench.stored import encode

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
            csv=lambda: ranking.csv_file(comparison),
            markdown=lambda: ranking.markdown(comparison),
        )
    finally:
        ranking.show(comparison, terminal.console(stderr=outputs.take_stdout))
    if any(row.status == "failed" for row in comparison.ranking):
        raise typer.Exit(common.RUN_FAILED)
