"""Bad usage, and how to word it."""

import difflib
from collections.abc import Iterable


class UsageError(ValueError):
    """An option, a path or a target is wrong. The message names it and gives the cause."""


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known name, or else all of them."""
    names = list(known)
    if close := difflib.get_close_matches(name.lower(), names, n=1, cutoff=0.55):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(names)}." if names else "There is none to choose from."


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")
