"""Write Markdown, escaping users' text so that it is never read as markup."""

import re
from collections.abc import Iterable, Sequence

from feedbench.report.terminal import plain

_SPECIAL = re.compile(r"([\\`*_\[\]<>|&~$#@!])")


def escaped(text: str) -> str:
    return _SPECIAL.sub(r"\\\1", plain(" ".join(text.split())).plain)


def grid(rows: Sequence[Sequence[str]]) -> str:
    """Return a table whose header is the first row."""
    header, *lines = ([escaped(cell) for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *lines))


def notes(rows: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"- {label}: {escaped(text)}" for label, text in rows)


def document(blocks: Iterable[str]) -> bytes:
    return ("\n\n".join(filter(None, blocks)) + "\n").encode(errors="replace")
