"""Make `asv publish` write the dashboard too, and pass over files that would stop it.

Runs in asv's own process. Importing it is enough: asv finds a publisher by its base class.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from asv import results as asv_results
from asv import util
from asv.commands import publish as asv_publish
from asv.console import log
from asv.publishing import OutputPublisher

from feedbench.model.atomic import write_atomically
from feedbench.model.errors import UsageError

_MENU_ITEM = '<li id="nav-li-graphdisplay">'
_publish = asv_publish.Publish.run


class DashboardPublisher(OutputPublisher):
    name = "dashboard"
    button_label = "Dashboard"
    description = "What changed, and the commit or upgrade that did it"

    @classmethod
    def publish(cls, conf: Any, *_: Any) -> None:
        # Imported here, since every asv command imports this module.
        from feedbench.history.dashboard.changes import summarize
        from feedbench.history.dashboard.page import page
        from feedbench.history.dashboard.project import PAGE, Project

        try:
            history = Project.of(conf, Path()).history()
        except (UsageError, msgspec.ValidationError) as error:
            log.warning(f"The dashboard was not written: {error}")
            return
        site = Path(conf.html_dir)
        write_atomically(site / PAGE, page(history, summarize(history)))
        # asv's error page is what shows from file://, or when its CDN is out of reach.
        for name, anchor, link in (
            ("index.html", _MENU_ITEM, f'<li><a href="{PAGE}">Dashboard</a></li>\n'),
            ("error.html", "</body>", f'<p><a href="{PAGE}">The dashboard</a> works offline.</p>'),
        ):
            text = (site / name).read_text(encoding="utf-8")
            write_atomically(site / name, text.replace(anchor, link + anchor, 1).encode())
        log.info(f"Dashboard: {(site / PAGE).absolute()}")


def _publish_readable(conf: Any, *args: Any, **kwargs: Any) -> Any:
    """Run `asv publish` without the damaged files. asv skips only a result that is not JSON."""
    from unittest.mock import patch

    from feedbench.history.dashboard import result_files

    damaged = set()
    for path in result_files.result_paths(Path(conf.results_dir)):
        try:
            result_files.parse(path)
        except result_files.UNREADABLE as error:
            log.warning(f"{path} was skipped: {result_files.cause_of(error)}")
            damaged.add(path)
    machines = []
    for path in sorted(Path(conf.results_dir).glob("*/machine.json")):
        try:
            if not isinstance(util.load_json(path, api_version=1)["machine"], str):
                raise TypeError
            machines.append(path)
        except (*result_files.UNREADABLE, util.UserError, TypeError, KeyError):
            log.warning(f"{path} is damaged, so only the dashboard shows that machine")
    every_path = asv_results.iter_results_paths

    def readable(_: str) -> Iterator[tuple[str, str, str]]:
        found = (each for machine in machines for each in every_path(machine.parent))
        return (each for each in found if Path(*each[:2]) not in damaged)

    with (
        patch.object(asv_results, "iter_results_paths", readable),
        patch.object(asv_publish, "iter_machine_files", lambda _: map(str, machines)),
    ):
        return _publish(conf, *args, **kwargs)


asv_publish.Publish.run = staticmethod(_publish_readable)
