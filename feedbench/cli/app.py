"""Build the command line from each command's `Options`, and call that command's `main`.

Only `options.py` is imported for `--help`. A command's `command.py` is imported when it runs.
"""

import dataclasses
import importlib
from collections.abc import Iterator, Mapping
from inspect import Parameter, Signature
from typing import Annotated, Any

import typer

import feedbench
from feedbench.model import scenario
from feedbench.model.errors import flag
from feedbench.model.options import options_of
from feedbench.pipelines.catalog import READERS, WORKLOADS
from feedbench.system import logs

_COMMANDS = "run compare diagnose watch doctor inspect check history.init history.dashboard".split()
_SET = typer.Option("--set", help="A setting of the target; repeatable.", metavar="KEY=VALUE")
_Verbose = Annotated[bool, typer.Option("--verbose", help="Log what each process does, to stderr.")]

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"feedbench {feedbench.__version__}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Measure the input pipelines that feed ML training."""


def _add(package: str) -> None:
    """An `Options` that has a `scenario` field gets the options of `run` there, as a dict."""
    kind = importlib.import_module(f"{package}.options").Options
    own, measures = options_of(kind), "scenario" in kind.__annotations__
    parameters = list(_parameters(kind))
    shared = [each for each in _parameters(scenario.Scenario) if each.name not in own]
    if measures:
        # Scenario's defaults are left to `resolve`, which must know what was given.
        parameters += [
            each.replace(default=False if each.default is False else None) for each in shared
        ]
        parameters.append(_parameter("set", Annotated[list[str] | None, _SET], None))
    parameters.append(_parameter("verbose", _Verbose, False))

    def call(verbose: bool, **given: Any) -> None:
        if verbose:
            logs.enable()
        values = {
            name: each.validate(flag(name), given[name])
            for name, each in own.items()
            if given[name] is not None
        }
        if measures:
            from feedbench.measure.target import parse_set

            names = [
                *(each.name for each in shared),
                *(name for name in own if name in scenario.OPTIONS),
            ]
            values["scenario"] = {name: given[name] for name in names}
            values["scenario"]["set"] = parse_set(given["set"] or ())
        raise typer.Exit(importlib.import_module(f"{package}.command").main(kind(**values)))

    call.__dict__["__signature__"] = Signature(parameters)
    call.__annotations__ = {each.name: each.annotation for each in parameters}
    app.command(
        package.rpartition(".")[2],
        help=kind.__doc__,
        epilog=_readers_and_workloads() if measures else None,
        context_settings={"allow_interspersed_args": "command" not in own},
    )(call)


def _parameters(kind: Any) -> Iterator[Parameter]:
    for field in dataclasses.fields(kind):
        if option := field.metadata.get("option"):
            shown = {"help": option.help, "metavar": option.metavar or None, "show_default": False}
            info = (
                typer.Argument(**shown)
                if option.positional
                else typer.Option(flag(field.name), **shown)
            )
            # A size or a share is typed as text, which its validator turns into the number.
            typed = str if option.metavar in ("SIZE", "PERCENT") else field.type
            default = Parameter.empty if field.default is dataclasses.MISSING else field.default
            yield _parameter(
                field.name, Annotated[typed, info], None if typed != field.type else default
            )


def _parameter(name: str, annotation: Any, default: Any) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _readers_and_workloads() -> str:
    def section(title: str, entries: Mapping[str, Any]) -> str:
        lines = ["\b", title]
        for name, entry in entries.items():
            lines.append(f"  {name}: {entry.summary}")
            lines += [
                f"    {key}={each.values}: {each.help}" for key, each in entry.settings.items()
            ]
        return "\n".join(lines)

    readers = section("Readers and their settings (defaults), as in tfdata:shuffle=256", READERS)
    return readers + "\n\n" + section("Workloads, and the settings that they add", WORKLOADS)


for _name in _COMMANDS:
    _add(f"feedbench.{_name}")
