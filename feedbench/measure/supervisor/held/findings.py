"""Word what was held back, and why a launch could not go on without writing for real."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from feedbench.measure.spec import LaunchEnv
from feedbench.measure.supervisor.failure import users_line
from feedbench.model.codes import Code
from feedbench.model.findings import Finding
from feedbench.model.units import MIB, counted, size
from feedbench.system.overlay.changes import FileChange
from feedbench.system.overlay.writes import MOST_COPIED

_MOST_IN_EVIDENCE, _MOST_IN_MESSAGE = 200, 5
_LARGE_CACHE = 32 * MIB
# How a write shows on a descriptor or a map that is only for reading.
_REFUSED_WRITE = re.compile(
    r"Bad file descriptor|Bad address|SIGSEGV|Segmentation fault|status 139|disk I/O error"
)
_READ_ONLY = {
    (".mdb", ".lmdb"): "lmdb.open(path, readonly=True, lock=False)",
    (".h5", ".hdf5"): 'h5py.File(path, "r")',
    (".db", ".sqlite", ".sqlite3"): 'sqlite3.connect(f"file:{path}?mode=ro", uri=True)',
    (".npy",): 'numpy.load(path, mmap_mode="r"), or "c" to change samples in memory',
}
_ANY_READ_ONLY = 'open(path, "rb") or numpy.memmap(path, mode="r"), or "c" to change it in memory'


class Names:
    """Names files as the user knows them, since another commit's checkout will be gone."""

    def __init__(self, env: LaunchEnv) -> None:
        self._moved = env.moved
        self._here = self.whole(os.path.realpath(env.folder or os.getcwd())).rstrip("/") + "/"

    def whole(self, text: str) -> str:
        if not self._moved:
            return text
        repository, checkout = self._moved
        return text.replace(os.path.realpath(checkout), repository).replace(checkout, repository)

    def short(self, path: str) -> str:
        return self.whole(path).removeprefix(self._here)


def discarded(
    changes: Sequence[FileChange], requests: Sequence[str], began: float, names: Names
) -> Finding | None:
    """`began` is when the first batch came. What was written before it may be a cache."""
    if not changes and not requests:
        return None

    def importance(change: FileChange) -> tuple[bool, bool, int, str]:
        is_elsewhere = os.path.isabs(names.short(change.path))
        return not change.existed, is_elsewhere, -change.size, change.path

    paths = [each.path for each in sorted(changes, key=importance)]
    said = []
    if paths:
        shown = _listed([*map(names.short, paths)])
        said.append(f"It tried to change {shown}. Nothing was kept: your files are as they were.")
    if requests:
        said.append(f"These were not sent, and got a made-up answer: {_listed(requests)}.")
    early = [each for each in changes if not each.existed and each.made_at < began]
    if is_large := (cached := sum(each.size for each in early)) >= _LARGE_CACHE:
        folder = os.path.dirname(max(early, key=lambda each: each.size).path)
        said.append(
            f"That threw away {size(cached)} that it wrote before training, as in "
            f"{names.whole(folder)}. If that is a download or a cache, each command makes it "
            "again. To keep it, run the script once by itself, or add --keep-writes."
        )
    evidence = {
        "paths": [names.whole(each) for each in paths[:_MOST_IN_EVIDENCE]],
        "path_count": len(paths),
        "written_bytes": sum(each.size for each in changes),
        "requests": [*requests[:_MOST_IN_EVIDENCE]],
    }
    message = " ".join(said)
    return Finding(Code.WRITES_DISCARDED, "warning" if is_large else "info", message, evidence)


def _listed(items: Sequence[str]) -> str:
    shown, rest = items[:_MOST_IN_MESSAGE], items[_MOST_IN_MESSAGE:]
    return ", ".join(shown) + (f" and {len(rest):,} more" if rest else "")


def too_large(
    failure: Finding, files: Mapping[str, int], stacks: bytes, names: Names
) -> Finding | None:
    """Return the cause of a failure, if it was a write to a file that was too large to copy."""
    told = f"{failure.message} {failure.evidence}"
    if failure.severity != "error" or not files or not _REFUSED_WRITE.search(told):
        return None
    path = next((each for each in files if os.path.basename(each) in told), next(iter(files)))
    parts = os.fsdecode(stacks).split("\0")
    stack = dict(zip(parts[1::2], parts[2::2], strict=False)).get(path, "")
    where = names.whole(users_line(stack, 0))
    spelling = next(
        (how for ends, how in _READ_ONLY.items() if path.endswith(ends)), _ANY_READ_ONLY
    )
    others = f", or to one of {counted(len(files) - 1, 'other')} like it" if len(files) > 1 else ""
    message = (
        f"It opened {names.short(path)} ({size(files[path])}) for writing{where}, and then wrote "
        f"to it{others}. Holding that back takes a copy, and the limit is {size(MOST_COPIED)} in "
        f"all, so it was stopped. The file is unchanged. Open it only for reading, as {spelling}; "
        f"or add --keep-writes, which lets it change files for real.\n{failure.message}"
    )
    facts = {"path": names.whole(path), "size_bytes": files[path], "limit_bytes": MOST_COPIED}
    return Finding(Code.WRITE_TOO_LARGE, "error", message, failure.evidence | facts)


def overhead(share: float) -> Finding:
    message = (
        f"Holding back writes took {share:.0%} of the time, and the loader may be slower by as "
        "much again. While it trains, it writes files, lists folders or starts workers. If it is "
        "filling a cache, run the script once by itself first. --keep-writes has no such cost."
    )
    return Finding(Code.INSTRUMENT_LIMIT, "warning", message, {"holding_share": share})


def disk_nearly_full(folder: Path, free: int) -> Finding:
    disk = str(next(each for each in folder.parents if each.name.startswith("feedbench-")).parent)
    message = (
        f"Only {size(free)} was left in {disk}, where the script's writes are held, so it was "
        "stopped. Set TMPDIR to a larger disk. If it is making a download or a cache, run it once "
        "by itself first."
    )
    return Finding(Code.DISK_FULL, "error", message, {"folder": disk, "free_bytes": free})
