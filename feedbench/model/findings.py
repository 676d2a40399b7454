"""A Finding: one thing that a command has to say, with its evidence."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

from feedbench.model.codes import Code

if TYPE_CHECKING:
    _Code = Code
else:
    _Code = str  # A stored file may hold a code from a later release.


class Finding(Struct, frozen=True):
    code: _Code
    severity: Literal["info", "warning", "error"]
    message: str
    evidence: dict[str, Any] = {}


INTERRUPTED = Finding(Code.INTERRUPTED, "error", "The run was stopped before it ended.")


def gravest_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda each: ("error", "warning", "info").index(each.severity))


def has_error(findings: Iterable[Finding]) -> bool:
    return any(each.severity == "error" for each in findings)
