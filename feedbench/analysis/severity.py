"""The order in which findings are told."""

from collections.abc import Iterable

from feedbench.model.result import Finding

_GRAVEST_FIRST = ("error", "warning", "info")


def gravest_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda each: _GRAVEST_FIRST.index(each.severity))
