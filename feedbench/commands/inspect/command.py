"""Inspect a dataset, write the JSON and show what it holds."""

from feedbench.commands.inspect import view
from feedbench.commands.inspect.entry import inspect
from feedbench.commands.inspect.options import Options
from feedbench.report import terminal
from feedbench.report.outputs import Outputs


def main(options: Options) -> int:
    outputs = Outputs(json=options.json)
    with terminal.progress_display() as shown:
        inspection = inspect(options.path, shown, options.field, options.data_root, options.split)
    try:
        outputs.write(inspection)
    finally:
        view.show(inspection, outputs.console)
    return 0
