"""The places where the held processes write for real, since nothing there is the user's."""

import os
from collections.abc import Iterable

from feedbench.system.overlay.layer import Place

_KERNELS_OWN = (b"/proc", b"/sys", b"/dev/pts", b"/dev/mqueue", b"/dev/hugepages")
_SHM = b"/dev/shm/"


class Exempt:
    """`folders` are feedbench's own. In /dev/shm, only what the processes create is theirs.

    Those names are added to the file `ledger`, from which `Segments` counts and removes them.
    """

    def __init__(self, folders: Iterable[str], ledger: str) -> None:
        self._ledger = ledger
        own = (os.fsencode(os.path.realpath(each)) for each in folders)
        self._prefixes = tuple(each + b"/" for each in (*_KERNELS_OWN, *own))
        self._shared_memory: set[bytes] = set()

    def __contains__(self, path: bytes) -> bool:
        if path.startswith(_SHM) and path.split(b"/")[3] in self._shared_memory:
            return True
        return (path + b"/").startswith(self._prefixes)

    def admits(self, place: Place) -> bool:
        """Like `in`, for a place that a call may create."""
        name = place.path.removeprefix(_SHM)
        if b"/" not in name and not place.status and not place.entry:
            self._shared_memory.add(name)
            with open(self._ledger, "ab") as ledger:
                ledger.write(name + b"\n")
        return place.path in self

    def forget(self, place: Place) -> None:
        """Note that a name is about to go, after which another job may use it."""
        if not place.is_folder:
            self._shared_memory.discard(place.path.removeprefix(_SHM))
