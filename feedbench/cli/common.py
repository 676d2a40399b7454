"""The options and exit statuses that commands share."""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from feedbench.model.atomic import check_writable, write_atomically
from feedbench.model.errors import UsageError
from feedbench.pipelines.catalog import READERS, WORKLOADS

if TYPE_CHECKING:
    from feedbench.model.result import Result

FAULT_FOUND = 1
RUN_FAILED = 3


def option(help: str, metavar: str, *names: str) -> Any:
    return Option(*names, help=help, metavar=metavar, show_default=False)


_SHARED: dict[str, tuple[Any, Any]] = {
    "workload": (str, option(f"{', '.join(WORKLOADS)} (default: classify).", "NAME")),
    "data": (str, option("A folder, file or pattern (default: generated data).", "PATH")),
    "gpus": (int, option("How many GPUs to feed on each host (default: 1).", "N")),
    "device": (str, option("emulated (default), or cuda or cpu for real steps.", "KIND")),
    "model": (str, option("Of a real step: small (default) or resnet50.", "NAME")),
    "step": (str, option("Your own real step.", "FILE.py:FUNCTION")),
    "feed": (str, option("per-gpu: a loader for each; shared: one for all.", "KIND")),
    "batch_size": (int, option("Samples a step, for each GPU.", "N")),
    "workers": (int, option("For each loader (default: its share of the cores).", "N")),
    "step_time": (float, option("The GPU's step (default: the workload's).", "SECONDS")),
    "host_share": (float, option("Share of a step spent in Python, 0 to 1.", "SHARE")),
    "steps": (int, option("Steps to time (default: until the estimate settles).", "N")),
    "epochs": (int, option("Run exactly this many whole epochs instead.", "N")),
    "samples": (int, option("Cut or repeat a reader's data to N an epoch.", "N")),
    "seed": (int, option("For shuffling and augmentation (default: 0).", "N")),
    "settings": (list[str], option("A setting of the target; repeatable.", "KEY=VALUE", "--set")),
    "cold": (bool, Option("--cold", help="Evict the data from the page cache first.")),
    "skip_bad": (bool, Option("--skip-bad", help="Leave out files that cannot be read.")),
    "id_key": (str, option("The field that holds sample ids (default: id).", "NAME")),
    "memory_limit": (str, option("Stop past this, such as 2GiB (default: free).", "SIZE")),
    "timeout": (float, option("Longest wait for a batch (default: 60).", "SECONDS")),
}
Target = Annotated[str, Argument(help="A reader, or your own file.py:function.")]
GpuCounts = Annotated[str | None, option("GPU counts, such as 1,4,8 (default: 1).", "N,...")]
FixedSteps = Annotated[int | None, option("Steps to time (default: 8 or more).", "N")]
Markdown = Annotated[Path | None, option("Write the report as Markdown.", "FILE", "--markdown")]
Json = Annotated[Path | None, option("Write the result as JSON, on failure too.", "FILE", "--json")]
Html = Annotated[Path | None, option("Write a page with charts.", "FILE", "--html")]


def with_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    """Typer then passes the command's `**shared` each option that it does not declare itself."""
    *own, _ = inspect.signature(command).parameters.values()
    shared = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=False if kind is bool else None,
            annotation=Annotated[kind if kind is bool else kind | None, described],
        )
        for name, (kind, described) in _SHARED.items()
        if name not in {each.name for each in own}
    ]
    command.__dict__["__signature__"] = inspect.Signature([*own, *shared])
    command.__annotations__ = {each.name: each.annotation for each in (*own, *shared)}
    return command


def target_help() -> str:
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


def scenario_options(shared: Mapping[str, Any], **own: Any) -> dict[str, Any]:
    from feedbench.measure.target import parse_value

    options = {**shared, **own}
    settings = {}
    for text in options.pop("settings") or ():
        key, equals, value = text.partition("=")
        if not equals or not key.strip():
            raise UsageError(f"--set {text!r} is not KEY=VALUE")
        settings[key.strip().replace("-", "_")] = parse_value(value)
    return options | {"set": settings}


class Outputs:
    """The files that a command was asked to write, checked before it starts."""

    def __init__(self, **paths: Path | None) -> None:
        self._paths = {kind: path for kind, path in paths.items() if path}
        for kind, path in self._paths.items():
            check_writable(path, f"--{kind}")
        if len({path.resolve() for path in self._paths.values()}) < len(self._paths):
            raise UsageError(f"--{' and --'.join(self._paths)} must name different files")

    @property
    def take_stdout(self) -> bool:
        """Then the report goes to stderr, so that what is piped on stays one valid file."""
        return Path("/dev/stdout") in self._paths.values()

    def write(self, **renderers: Callable[[], bytes]) -> None:
        for kind, path in self._paths.items():
            try:
                write_atomically(path, renderers[kind]())
            except OSError as error:
                raise UsageError(f"--{kind}: cannot write {path}: {error.strerror}") from None


def deliver(result: "Result", outputs: Outputs) -> None:
    """The report is shown even if a file cannot be written."""
    from feedbench.model.stored import encode
    from feedbench.report import terminal

    def page() -> bytes:
        from feedbench.report.html import result_page

        return result_page(result)

    try:
        outputs.write(json=lambda: encode(result), html=page)
    finally:
        terminal.show(result, terminal.console(stderr=outputs.take_stdout))
