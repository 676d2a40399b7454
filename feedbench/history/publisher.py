"""Make `asv publish` write the dashboard too, and pass over files that would stop it.

Importing this module is enough: asv finds a publisher by its base class.
"""

import contextlib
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
_LINK = '<li><a href="{}">Dashboard</a></li>\n'
_publish = asv_publish.Publish.run


class DashboardPublisher(OutputPublisher):
    name = "dashboard"
    button_label = "Dashboard"
    description = "What changed, and the commit or upgrade that did it"

    @classmethod
    def publish(cls, conf: Any, *_: Any) -> None:
        # Here, since every asv command imports this module.
        from feedbench.history.dashboard.page import page
        from feedbench.history.dashboard.project import PAGE, Project, summarize

        try:
            history = Project.of(conf, Path()).history()
        except (UsageError, msgspec.ValidationError) as error:
            log.warning(f"The dashboard was not written: {error}")
            return
        site = Path(conf.html_dir)
        write_atomically(site / PAGE, page(history, summarize(history)))
        # asv's error page is what shows from file://, or when its CDN is out of reach.
        for name, anchor, link in (
            ("index.html", _MENU_ITEM, _LINK.format(PAGE)),
            ("error.html", "</body>", f'<p><a href="{PAGE}">The dashboard</a> works offline.</p>'),
        ):
            text = (site / name).read_text(encoding="utf-8")
            write_atomically(site / name, text.replace(anchor, link + anchor, 1).encode())
        log.info(f"Dashboard: {(site / PAGE).absolute()}")


def _publish_readable(conf: Any, *args: Any, **kwargs: Any) -> Any:
    """asv skips a file that is not JSON, but not other damage, nor a damaged machine.json."""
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
        for machine in machines:
            yield from (
                each for each in every_path(machine.parent) if Path(*each[:2]) not in damaged
            )

    with (
        _replaced(asv_results, "iter_results_paths", readable),
        _replaced(asv_publish, "iter_machine_files", lambda _: map(str, machines)),
    ):
        return _publish(conf, *args, **kwargs)


@contextlib.contextmanager
def _replaced(module: object, name: str, value: object) -> Iterator[None]:
    original = getattr(module, name)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, original)


asv_publish.Publish.run = staticmethod(_publish_readable)
