"""Keep a target's secrets out of asv's parameters, which asv stores, prints and publishes."""

import ast
from collections import Counter

from feedbench.model.credentials import redacted


class RedactedTarget(str):
    """A target with no secret in its repr, which is all that asv stores or shows of it."""

    __slots__ = ()

    def __repr__(self) -> str:
        return repr(redacted(str(self)))


def without_secrets(axes: list[list[str]]) -> list[list[str]]:
    """Return stored parameters as a suite names them now, so that each series stays whole."""
    return [_distinct([*map(_without_secrets, axis)]) for axis in axes]


def _without_secrets(stored: str) -> str:
    if redacted(stored) == stored:
        return stored
    try:
        return repr(redacted(ast.literal_eval(stored)))
    except (ValueError, SyntaxError):
        return redacted(stored)


def _distinct(names: list[str]) -> list[str]:
    """Number equal names as asv does, since two targets may differ only in a URL's query."""
    totals, seen, numbered = Counter(names), Counter[str](), []
    for name in names:
        numbered.append(f"{name} ({seen[name]})" if totals[name] > 1 else name)
        seen[name] += 1
    return numbered
