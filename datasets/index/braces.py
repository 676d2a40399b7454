"""Expand a brace pattern such as `shard-{00..99}.tar`, unless it would be too large."""

import re

from braceexpand import braceexpand

from feedbench.datasets.errors import DatasetError

MAX_NAMES = 100_000
MAX_DEPTH = 16
MAX_CHARACTERS = 2**25
_TOKEN = re.compile(r"\{(-?\d+|[A-Za-z])\.\.(-?\d+|[A-Za-z])(?:\.\.-?(\d+))?\n?\}|[{},]")


def expand(pattern: str) -> list[str]:
    if re.search(r"\d{256}", pattern):
        raise DatasetError(f"{pattern} holds a number too long for a file's name")
    if _count(pattern) > MAX_NAMES:
        raise DatasetError(f"{pattern} names more than {MAX_NAMES:,} files; name their folder")
    names, characters = [], 0
    for name in braceexpand(pattern, escape=False):
        names.append(name)
        if (characters := characters + len(name)) > MAX_CHARACTERS:
            raise DatasetError(f"{pattern} expands to more than {MAX_CHARACTERS:,} characters")
    return names


def _count(pattern: str) -> int:
    """Count the names without expanding: braceexpand builds a whole range before it yields one."""
    groups = [[1]]  # For each open brace, the number of names in each alternative so far.
    unpaired = DatasetError(f"{pattern} does not exist, and its braces do not pair up")
    for token in _TOKEN.finditer(pattern):
        if token[1]:
            groups[-1][-1] *= _range_length(*token.groups())
        elif token[0] == "{":
            groups.append([1])
        elif token[0] == ",":
            if len(groups) > 1:  # Outside braces, a comma is part of the name.
                groups[-1].append(1)
        elif len(groups) > 1:
            names = sum(groups.pop())
            groups[-1][-1] *= names
        else:
            raise unpaired
        if len(groups) > MAX_DEPTH + 1:
            raise DatasetError(f"{pattern} has braces nested more than {MAX_DEPTH} deep")
    if len(groups) > 1:
        raise unpaired
    return groups[0][0]


def _range_length(first: str, last: str, step: str | None) -> int:
    if first.isalpha() != last.isalpha():
        return 1
    start, stop = (ord(end) if end.isalpha() else int(end) for end in (first, last))
    return abs(stop - start) // (int(step or 1) or 1) + 1
