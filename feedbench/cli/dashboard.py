"""feedbench dashboard"""

from pathlib import Path
from typing import Annotated

from feedbench.cli import common
from feedbench.cli.common import option
from feedbench.system.logs import tolerate

Config = Annotated[Path | None, option("asv's settings (default: asv.conf.json).", "FILE")]
Branch = Annotated[str | None, option("The branch to follow (default: asv's first).", "NAME")]
Page = Annotated[
    Path | None, option("The page (default: dashboard.html in asv's html_dir).", "FILE", "--html")
]
Json = Annotated[Path | None, option("Write the changes as JSON.", "FILE", "--json")]


def dashboard(
    config: Config = None, branch: Branch = None, html: Page = None, json: Json = None
) -> None:
    """Build the history page from asv's results, and name the commits that changed them."""
    from feedbench.history.dashboard import change_text
    from feedbench.history.dashboard.page import page
    from feedbench.history.dashboard.project import PAGE, Project, summarize
    from feedbench.model.stored import encode
    from feedbench.report import terminal

    project = Project.load(config)
    history = project.history(branch)
    if html is None:
        html = project.root / project.html_dir / PAGE
        with tolerate(OSError):  # Outputs then says why it cannot be written.
            html.parent.mkdir(parents=True, exist_ok=True)
    outputs = common.Outputs(html=html, json=json)
    found = summarize(history)
    outputs.write(html=lambda: page(history, found), json=lambda: encode(found))
    out = terminal.console(stderr=outputs.take_stdout)
    for line in [*change_text.lines(history, found), "", f"Dashboard: {html.absolute()}"]:
        out.print(terminal.plain(line), soft_wrap=True)
