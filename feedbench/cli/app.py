"""Build the command line from each command's `Options`. Runs in the command's process.

Typer reads flags from a function's signature, so each command gets a function whose signature is
made from the fields of its `Options`. Its `command.py` is imported only when it runs.
"""

import dataclasses
import importlib
from collections.abc import Collection, Mapping
from inspect import Parameter, Signature
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import feedbench
from feedbench.model.credentials import redacted
from feedbench.model.errors import flag
from feedbench.model.options import options_of
from feedbench.model.scenario import OPTIONS, Scenario
from feedbench.pipelines.catalog import OF_EVERY_READER, READERS, WORKLOADS
from feedbench.pipelines.readers.base import Reader
from feedbench.system import logs

_COMMANDS = "profile tune run compare diagnose watch doctor inspect check init dashboard".split()
_TAKE_SCRIPTS = ("profile", "tune", "run", "compare", "diagnose", "check", "init")
_SET = typer.Option("--set", help="A setting of the target; repeatable.", metavar="KEY=VALUE")
_VERBOSE = typer.Option("--verbose", help="Log what each process does, to stderr.")


class _Commands(TyperGroup):
    def invoke(self, context: Any) -> Any:
        try:
            return super().invoke(context)
        except Exception as error:
            # Typer's own errors quote the words that it did not expect, such as a whole command.
            if message := vars(error).get("message"):
                vars(error)["message"] = redacted(message)
            raise


app = typer.Typer(
    cls=_Commands,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"feedbench {feedbench.__version__}")
        raise typer.Exit


_VERSION = typer.Option("--version", callback=_show_version, help="Show the version.")


@app.callback()
def _main(version: Annotated[bool, _VERSION] = False) -> None:
    """Measure the input pipelines that feed ML training."""


def with_script_target(words: list[str]) -> list[str]:
    """Return the arguments with a user's command as one word, so that its flags stay its own."""
    if not words or words[0] not in _TAKE_SCRIPTS or "--" not in words:
        return words
    from feedbench.measure.target import with_command

    return with_command(words)


def _add_command(package: str) -> None:
    """Add the command whose `options.py` and `command.py` are in `package`."""
    options_class = importlib.import_module(f"{package}.options").Options
    own = options_of(options_class)
    # A command that measures has a `scenario` field, which collects the options of Scenario.
    measures = "scenario" in options_class.__annotations__
    parameters = [_parameter_for(options_class, name) for name in own]
    if measures:
        parameters += _scenario_parameters(own)
    parameters.append(_parameter("verbose", Annotated[bool, _VERBOSE], False))

    def call(verbose: bool, **parsed: Any) -> None:
        if verbose:
            logs.enable()
        given = [name for name in own if parsed[name] is not None]
        values = {name: own[name].validate(flag(name), parsed[name]) for name in given}
        if measures:
            values["scenario"] = _scenario_values(parsed, own)
        command = importlib.import_module(f"{package}.command")
        raise typer.Exit(command.main(options_class(**values)))

    call.__dict__["__signature__"] = Signature(parameters)
    call.__annotations__ = {each.name: each.annotation for each in parameters}
    app.command(
        package.rpartition(".")[2],
        help=options_class.__doc__,
        epilog=_readers_and_workloads() if measures else None,
        # What follows the first word of a user's command is that command's, flags included.
        context_settings={"allow_interspersed_args": "command" not in own},
    )(call)


def _scenario_parameters(own: Collection[str]) -> list[Parameter]:
    """Return `--set`, and each option of Scenario that the command does not declare itself."""
    shared = [_parameter_for(Scenario, name) for name in OPTIONS if name not in own]
    # Scenario's defaults are left to `resolve`, which must know what was given.
    unset = [each.replace(default=False if each.default is False else None) for each in shared]
    return [*unset, _parameter("set", Annotated[list[str] | None, _SET], None)]


def _scenario_values(parsed: Mapping[str, Any], own: Collection[str]) -> dict[str, Any]:
    """Return the options of Scenario as they were typed, for `resolve` to check."""
    from feedbench.measure.target import parse_set

    shared = {name: parsed[name] for name in OPTIONS if name not in own}
    redeclared = {name: parsed[name] for name in own if name in OPTIONS}
    return shared | redeclared | {"set": parse_set(parsed["set"] or ())}


def _parameter_for(dataclass: Any, name: str) -> Parameter:
    """Return the parameter that typer turns into this field's flag or positional argument."""
    field = dataclass.__dataclass_fields__[name]
    option = field.metadata["option"]
    shown = {"help": option.help, "metavar": option.metavar or None, "show_default": False}
    info = typer.Argument(**shown) if option.positional else typer.Option(flag(name), **shown)
    if option.metavar in ("SIZE", "PERCENT"):  # Typed as text, which its validator converts.
        return _parameter(name, Annotated[str, info], None)
    default = Parameter.empty if field.default is dataclasses.MISSING else field.default
    return _parameter(name, Annotated[field.type, info], default)


def _parameter(name: str, annotation: Any, default: Any) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _readers_and_workloads() -> str:
    def section(title: str, entries: Mapping[str, Any]) -> str:
        lines = ["\b", title]  # The \b keeps click from rewrapping the lines.
        for name, entry in entries.items():
            lines.append(f"  {name}: {entry.summary}")
            for key, setting in entry.settings.items():
                lines.append(f"    {key}={setting.values}: {setting.help}")
        return "\n".join(lines)

    listed = READERS | {"all": Reader("any of those above", (), OF_EVERY_READER)}
    readers = section("Readers and their settings (defaults), as in tfdata:shuffle=256", listed)
    return readers + "\n\n" + section("Workloads, and the settings that they add", WORKLOADS)


for _name in _COMMANDS:
    _add_command(f"feedbench.commands.{_name}")
