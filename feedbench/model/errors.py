"""The errors that cross layers, how to word bad usage, and the commands' exit statuses."""

import difflib
from collections.abc import Iterable

from feedbench.model.codes import Code
from feedbench.model.credentials import redacted

FAULT_FOUND = 1
BAD_USAGE = 2
RUN_FAILED = 3
# Names a file to which a command that refuses to run writes its error's type, for its caller.
REFUSAL_VARIABLE = "FEEDBENCH_REFUSAL_FILE"


class UsageError(ValueError):
    """An option, a path or a target is wrong. The message names it and gives the cause."""

    def __init__(self, *args: object) -> None:
        super().__init__(*map(redacted, args))


class Unsupported(UsageError):
    """Bad usage that names a reader, setting, choice or package which this install lacks."""


class CpuFallback(Exception):
    """A real step that was meant for a GPU did not reach one. The message is the reason."""

    finding_code = Code.CPU_FALLBACK

    def __init__(self, reason: str, framework: str = "") -> None:
        super().__init__(reason)
        self.framework = framework


def nearest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the closest known name, or else all of them."""
    names = list(known)
    if close := difflib.get_close_matches(name.lower(), names, n=1, cutoff=0.55):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(names)}." if names else "There is none to choose from."


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")
