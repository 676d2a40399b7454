"""feedbench watch"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from feedbench.cli import common

Command = Annotated[
    list[str] | None, Argument(help="The job, as you would run it.", metavar="COMMAND")
]
Pid = Annotated[int | None, common.option("Attach to a running job instead.", "PID", "--pid")]
Pattern = Annotated[
    str | None,
    common.option("Matches a line of output a step; a group holds the step's time.", "REGEX"),
]
Limit = Annotated[
    str | None, common.option("Kill the job past this, such as 32GiB (default: never).", "SIZE")
]
Json = Annotated[
    Path | None, common.option("Keep the record here (default: in the cache).", "FILE", "--json")
]


def watch(
    command: Command = None,
    pid: Pid = None,
    step_pattern: Pattern = None,
    memory_limit: Limit = None,
    json: Json = None,
    html: common.Html = None,
) -> None:
    """Record any job's memory, unchanged: does it grow, and why did it die?"""
    from feedbench.watch import options, session

    asked = options.resolve(command or [], pid, step_pattern, memory_limit, json, html)
    if pid is None:
        session.launch(asked)
    if not session.attach(asked, pid):
        raise Exit(common.RUN_FAILED)
