"""feedbench inspect"""

from typing import Annotated

import typer

from feedbench.cli import common


def inspect(
    path: Annotated[str, typer.Argument(help="A folder, file or pattern, as for --data.")],
    json: common.Json = None,
) -> None:
    """Say what a dataset holds, which files are bad, and whether it fits in memory decoded."""
    from feedbench.inspect import entry, view
    from feedbench.model.stored import encode
    from feedbench.report import terminal

    outputs = common.Outputs(json=json)
    with terminal.progress_display(terminal.console(stderr=True)) as shown:
        found = entry.inspect(path, shown)
    try:
        outputs.write(json=lambda: encode(found))
    finally:
        view.show(found, terminal.console(stderr=outputs.take_stdout))
