"""The findings about a dataset: bad files, missing shards and an unexpected layout."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from feedbench.model.codes import Code
from feedbench.model.findings import Finding
from feedbench.model.units import counted

if TYPE_CHECKING:
    from feedbench.datasets.source import Source

_NAMED_IN_MESSAGE = 5
_NAMED_IN_EVIDENCE = 1000


def listed(items: list[str], most: int = _NAMED_IN_MESSAGE) -> str:
    rest = [f"and {len(items) - most:,} more"] if len(items) > most else []
    return "".join(f"\n  {item}" for item in items[:most] + rest)


def bad_files(faults: list[str], skipped: bool) -> Finding:
    outcome = "Skipped, as asked." if skipped else "Mend or remove each, or pass --skip-bad."
    return Finding(
        Code.BAD_FILE,
        "warning" if skipped else "error",
        f"{counted(len(faults), 'item')} cannot be read. {outcome}{listed(faults)}",
        {"count": len(faults), "files": faults[:_NAMED_IN_EVIDENCE]},
    )


def source_findings(source: "Source") -> list[Finding]:
    findings = []
    if missing := source.missing:
        message = f"Missing: {counted(len(missing), 'shard')}. The rest are read.{listed(missing)}"
        evidence = {"count": len(missing), "files": missing[:_NAMED_IN_EVIDENCE]}
        findings.append(Finding(Code.MISSING_SHARD, "warning", message, evidence))
    remarks = dict.fromkeys([*source.remarks, *_lookalikes(source.classes or ())])
    findings += [Finding(Code.DATA_LAYOUT, "warning", remark) for remark in remarks]
    if source.unpacked:
        message = "The data is unpacked before a run, so no figure includes decompressing it."
        findings.append(Finding(Code.PREPARED_DATA, "info", message))
    return findings


def folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().strip()


def _lookalikes(names: Sequence[str]) -> list[str]:
    """Return a remark if some classes are most likely one class, spelled in two ways."""
    spellings = defaultdict(list)
    for name in dict.fromkeys(names):
        spellings[folded(name)].append(name)
    groups = [group for group in spellings.values() if len(group) > 1]
    return [
        f"The classes {' and '.join(map(ascii, group))} differ only in letter case, spaces or "
        f"Unicode form, and are kept apart. If they are one class, rename them. Names that "
        f"are spelled in several ways: {len(groups):,}."
        for group in groups[:1]
    ]
