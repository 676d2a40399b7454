"""Find the open files that a process has handed down to its forked children."""

import os
from collections.abc import Iterable

from feedbench.system import procfs
from feedbench.system.logs import tolerate

_NOT_DATA = ("/dev/", "/proc/", "/sys/")


def files_shared(parent: int, children: Iterable[int], but: str) -> list[str]:
    """Return the files, outside the folder `but`, that parent and child read by one descriptor."""
    own = _open_files(parent)
    paths = {path for child in children for _, path in own & _open_files(child)}
    return sorted(path for path in paths if not path.startswith((*_NOT_DATA, but)))


def _open_files(pid: int) -> set[tuple[str, str]]:
    found = set()
    with tolerate(OSError):
        for number in os.listdir(f"/proc/{pid}/fd"):
            with tolerate(OSError):
                path = os.readlink(f"/proc/{pid}/fd/{number}")
                flags = procfs.counters(f"/proc/{pid}/fdinfo/{number}").get("flags", 0)
                if os.path.isfile(path) and int(str(flags), 8) & os.O_ACCMODE != os.O_WRONLY:
                    found.add((number, path))
    return found
