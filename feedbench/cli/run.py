"""feedbench run"""

from typing import Annotated

import typer

from feedbench.cli import common


def run(
    target: Annotated[str, typer.Argument(help="A reader, or your own file.py:function.")],
    workload: common.Workload = None,
    data: common.Data = None,
    gpus: common.Gpus = None,
    device: common.Device = None,
    feed: common.Feed = None,
    batch_size: common.BatchSize = None,
    workers: common.Workers = None,
    step_time: common.StepTime = None,
    host_share: common.HostShare = None,
    steps: common.Steps = None,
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
) -> None:
    """Measure one loader: can it keep the GPUs busy, and how much memory does it take?"""
    options = common.scenario_options(locals())

    from feedbench.bench import Bench
    from feedbench.measure.launch import Interrupted
    from feedbench.options import resolve
    from feedbench.report import terminal
    from feedbench.report.html import result_page
    from feedbench.stored import encode

    scenario = resolve(target, options)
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
