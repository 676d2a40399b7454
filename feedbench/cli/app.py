"""The subcommands. Each imports what it needs only when it runs."""

from typing import Annotated

import typer

import feedbench
from feedbench.cli import check, compare, dashboard, diagnose, doctor, init, inspect, run, watch
from feedbench.cli.common import target_help

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command(epilog=target_help())(run.run)
app.command(epilog=target_help())(compare.compare)
app.command(epilog=target_help())(diagnose.diagnose)
app.command(context_settings={"allow_interspersed_args": False})(watch.watch)
app.command()(doctor.doctor)
app.command()(inspect.inspect)
app.command()(check.check)
app.command()(init.init)
app.command()(dashboard.dashboard)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"feedbench {feedbench.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Measure the input pipelines that feed ML training."""
