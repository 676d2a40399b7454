"""feedbench run"""

from typing import Any

import typer

from feedbench.cli import common


@common.with_shared_options
def run(
    target: common.Target, json: common.Json = None, html: common.Html = None, **shared: Any
) -> None:
    """Measure one loader: can it keep the GPUs busy, and how much memory does it take?"""
    from feedbench.bench import Bench
    from feedbench.measure.launch import Interrupted
    from feedbench.options import resolve
    from feedbench.report import terminal
    from feedbench.report.html import result_page
    from feedbench.stored import encode

    scenario = resolve(target, common.scenario_options(shared))
    outputs = common.Outputs(json=json, html=html)
    try:
        with terminal.progress_display(terminal.console(stderr=True)) as shown, Bench() as bench:
            result = bench.measure(scenario, shown)
    except Interrupted as interrupted:
        result = interrupted.result
    try:
        outputs.write(json=lambda: encode(result), html=lambda: result_page(result))
    finally:
        terminal.show(result, terminal.console(stderr=outputs.take_stdout))
    if result.status == "failed":
        raise typer.Exit(common.RUN_FAILED)
