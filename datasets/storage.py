"""Evict a dataset from the page cache, and check free space. Runs in the command or FastLoader."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from feedbench.datasets.errors import DatasetError
from feedbench.system.logs import tolerate

_MAX_RESERVE = 2**30


def evict(paths: Iterable[bytes]) -> None:
    """Drop these files from the page cache, and no others."""
    for path in filter(os.path.isfile, paths):
        with tolerate(OSError), open(path, "rb") as file:  # Its reader will report the error.
            os.fdatasync(file)  # Pages that are not yet written cannot be dropped.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def require_room(folder: Path, needed: float, purpose: str, variable: str) -> None:
    """Refuse to take the last GiB of a disk, or the last twentieth of a small one."""
    usage = shutil.disk_usage(folder)
    spare = max(0, usage.free - min(_MAX_RESERVE, usage.total // 20))
    if needed > spare:
        raise DatasetError(
            f"{purpose} needs {needed / 2**20:,.0f} MiB more in {folder}, which can spare "
            f"{spare / 2**20:,.0f} MiB. Set {variable} to a larger disk, or use less data."
        )
