"""feedbench check"""

from typing import Annotated, Any

import typer

from feedbench.cli import common
from feedbench.cli.common import option


@common.with_shared_options
def check(
    target: common.Target,
    base: Annotated[str, option("The commit to compare with (default: HEAD).", "REF")] = "HEAD",
    max_slowdown: Annotated[
        str, option("In step time, capacity or CPU time (default: 10%).", "PERCENT")
    ] = "10%",
    max_memory: Annotated[str, option("In peak memory (default: 10%).", "PERCENT")] = "10%",
    max_time: Annotated[
        float | None, option("Start no launch that would end later (default: 80).", "SECONDS")
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 if it is unclear.")] = False,
    steps: common.FixedSteps = None,
    json: common.Json = None,
    markdown: common.Markdown = None,
    **shared: Any,
) -> None:
    """Fail if the working tree is slower or larger than another commit."""
    from feedbench.check import entry
    from feedbench.check.view import as_markdown, show
    from feedbench.measure.cluster.rendezvous import require_one_host
    from feedbench.model.stored import encode
    from feedbench.report import terminal

    require_one_host("check")
    options = common.scenario_options(shared, steps=steps)
    planned = entry.plan(target, options, base, max_slowdown, max_memory, max_time)
    outputs = common.Outputs(json=json, markdown=markdown)
    with terminal.progress_display(terminal.console(stderr=True)) as shown:
        checked = entry.run(planned, shown)
    try:
        outputs.write(json=lambda: encode(checked), markdown=lambda: as_markdown(checked))
    finally:
        show(checked, terminal.console(stderr=outputs.take_stdout))
    if checked.outcome == "failed":
        raise typer.Exit(common.RUN_FAILED)
    if checked.outcome == "regression" or (strict and checked.outcome == "unclear"):
        raise typer.Exit(common.FAULT_FOUND)
