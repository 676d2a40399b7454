"""Write asv's files, and tell the user what to do next."""

from feedbench.history.init.entry import set_up
from feedbench.history.init.options import Options
from feedbench.report import terminal


def main(options: Options) -> int:
    for line in set_up(options.target, options.scenario, options.workflow):
        terminal.console().print(terminal.plain(line), soft_wrap=True)
    return 0
