"""The `feedbench` command. Each subcommand imports what it needs only when it runs."""

import os
import signal
import sys
from typing import Annotated

import typer

import feedbench
from feedbench.cli import check, compare, dashboard, diagnose, doctor, init, inspect, run, watch
from feedbench.cli.common import BAD_USAGE, target_help
from feedbench.errors import UsageError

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


def main() -> None:
    received: list[int] = []

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:  # A second one must not cut the clean-up short.
            raise KeyboardInterrupt

    try:
        if os.name != "posix":
            raise UsageError("feedbench needs Linux. On Windows, run it in WSL.")
        # A watched job inherits which signals are ignored, and a handler here would reset that.
        watching = sys.argv[1:2] == ["watch"]
        for number in () if watching else (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup.
                signal.signal(number, interrupt)
        app(prog_name="feedbench")
    except UsageError as error:
        from feedbench.report.terminal import console, plain

        console(stderr=True).print(plain(f"feedbench: {error}"), soft_wrap=True)
        sys.exit(BAD_USAGE)
    finally:
        if received:
            sys.exit(128 + received[0])
