"""The options and exit statuses that commands share."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from feedbench.errors import UsageError
from feedbench.files import check_writable, write_atomically
from feedbench.pipelines.catalog import READERS, WORKLOADS

BAD_USAGE = 2
RUN_FAILED = 3
_NOT_OPTIONS = ("target", "targets", "json", "html", "csv", "markdown")


def option(help: str, metavar: str, *names: str) -> Any:
    return Option(*names, help=help, metavar=metavar, show_default=False)


Workload = Annotated[str | None, option(f"{', '.join(WORKLOADS)} (default: classify).", "NAME")]
Data = Annotated[str | None, option("A folder, file or pattern (default: generated data).", "PATH")]
Gpus = Annotated[int | None, option("How many GPUs to feed (default: 1).", "N")]
Device = Annotated[str | None, option("emulated.", "KIND")]
Feed = Annotated[str | None, option("per-gpu: a loader for each; shared: one for all.", "KIND")]
BatchSize = Annotated[int | None, option("Samples a step, for each GPU.", "N")]
Workers = Annotated[int | None, option("For each loader (default: its share of the cores).", "N")]
StepTime = Annotated[float | None, option("The GPU's step (default: the workload's).", "SECONDS")]
HostShare = Annotated[float | None, option("Share of a step spent in Python, 0 to 1.", "SHARE")]
Steps = Annotated[int | None, option("Steps to time (default: until the estimate settles).", "N")]
Epochs = Annotated[int | None, option("Run exactly this many whole epochs instead.", "N")]
Samples = Annotated[int | None, option("Cut or repeat a reader's data to N an epoch.", "N")]
Seed = Annotated[int | None, option("For shuffling and augmentation (default: 0).", "N")]
Set = Annotated[
    list[str] | None, option("A setting of the target; repeatable.", "KEY=VALUE", "--set")
]
Cold = Annotated[bool, Option("--cold", help="Evict the data from the page cache first.")]
SkipBad = Annotated[bool, Option("--skip-bad", help="Leave out files that cannot be read.")]
IdKey = Annotated[str | None, option("The field that holds sample ids (default: id).", "NAME")]
MemoryLimit = Annotated[str | None, option("Stop past this, such as 2GiB (default: free).", "SIZE")]
Timeout = Annotated[float | None, option("Longest wait for a batch (default: 60).", "SECONDS")]
Json = Annotated[Path | None, option("Write the result as JSON, on failure too.", "FILE", "--json")]
Html = Annotated[Path | None, option("Write a page with charts.", "FILE", "--html")]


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


def scenario_options(parameters: Mapping[str, Any]) -> dict[str, Any]:
    from feedbench.target import parse_value

    options = {name: value for name, value in parameters.items() if name not in _NOT_OPTIONS}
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
