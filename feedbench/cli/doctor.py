"""feedbench doctor"""

from pathlib import Path
from typing import Annotated

import typer

from feedbench.cli import common
from feedbench.model.findings import has_error


def doctor(
    require_gpu: Annotated[
        bool, typer.Option("--require-gpu", help="Fail on a host that has no GPU.")
    ] = False,
    since: Annotated[
        Path | None, common.option("Say what changed since this snapshot.", "SNAPSHOT")
    ] = None,
    timeout: Annotated[
        float | None, common.option("Longest wait for each framework (default: 180).", "SECONDS")
    ] = None,
    json: Annotated[Path | None, common.option("Save a snapshot.", "FILE", "--json")] = None,
) -> None:
    """Check that each installed framework really reaches its GPU, and say why not."""
    from feedbench.doctor import entry
    from feedbench.doctor import view as report
    from feedbench.model.stored import encode
    from feedbench.report import terminal

    outputs = common.Outputs(json=json)
    with report.progress_display(terminal.console(stderr=True)) as shown:
        found = entry.examine(shown, require_gpu=require_gpu, since=since, timeout=timeout)
    try:
        outputs.write(json=lambda: encode(found))
    finally:
        report.show(found, since, terminal.console(stderr=outputs.take_stdout))
    if has_error(found.findings):
        raise typer.Exit(common.FAULT_FOUND)
