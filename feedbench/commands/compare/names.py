"""Shorten the names of the targets that are compared to the parts that differ."""

import re
from collections.abc import Iterable

# A file or reader, a function, a setting, a Python or a script's command, with its separator.
_PART = re.compile(
    r"""(?: -- .*| in .*| #\d+$|[:,]?(?:"[^"]*"|'[^']*'|(?! -- | in | #\d+$)[^:,])+|.)""", re.DOTALL
)


def shorten(targets: Iterable[str]) -> tuple[dict[str, str], str]:
    """Return each target's short name, and what all of them share."""
    parts = {target: _PART.findall(target) for target in targets}
    first = next(iter(parts.values()), [])
    bare = [{part.lstrip(":,") for part in each} for each in parts.values()]
    common = set.intersection(*bare) if bare else set()
    short = {
        target: "".join(part for part in own if part.lstrip(":,") not in common).lstrip(":, ")
        for target, own in parts.items()
    }
    shared = "".join(part for part in first if part.lstrip(":,") in common).lstrip(":, ")
    # A target with nothing of its own is the plain one, and keeps its whole name.
    short = {target: name or target for target, name in short.items()}
    if len(parts) < 2 or len(set(short.values())) < len(short):
        return {target: target for target in parts}, ""
    return short, shared
