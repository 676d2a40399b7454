"""Find and open the groups of an HDF5 file that hold samples."""

import importlib
import os
from collections import Counter
from collections.abc import Iterator, Mapping

from feedbench.datasets import fields, isolation
from feedbench.datasets.errors import UNREADABLE, cause
from feedbench.datasets.formats.dense.layouts import Arrays, checked_count, members
from feedbench.system.logs import tolerate

Groups = list[tuple[str, int]]  # Each one's name, and the number of its samples.

MAX_DEPTH = 8
MAX_LINKS_TO_A_GROUP = 100
_MAX_BYTES_TRIED = 2**31
_MAX_ITEMS_TRIED = 2**22
_ROWS_A_READ = 64


def index(paths: list[bytes], chosen: Mapping[str, str]) -> Iterator[Groups | str]:
    """Yield each file's groups or its fault. A child process opens them, since HDF5 may crash."""
    importlib.import_module("h5py")  # In the child, its absence would look like a crash.
    is_small = sum(map(os.path.getsize, filter(os.path.isfile, paths))) <= _MAX_BYTES_TRIED

    def groups_of(path: bytes) -> Groups | str:
        try:
            groups = list((file := File(path)).groups("/", 0, Counter(), chosen))
            for name, _ in groups if is_small else ():
                _probe_heap(fields.renamed(file.arrays(name), chosen))
        except (*UNREADABLE, MemoryError) as error:
            return cause(error)
        return groups or "no group has an array named images, audio, points or x. Use --field"

    for outcome in isolation.map_in_child(groups_of, paths):
        yield outcome or "it is damaged, and the HDF5 library hangs or crashes on it"


def _probe_heap(arrays: Arrays) -> None:
    """Read the variable-length values now: one bad byte in their heap makes HDF5 loop for ever."""
    for values in map(arrays.__getitem__, members(arrays)[2]):
        if values.dtype.hasobject and values.size <= _MAX_ITEMS_TRIED:
            for first in range(0, len(values) if values.size > 1 else 1, _ROWS_A_READ):
                with tolerate(*UNREADABLE, MemoryError):  # Reported when the sample is read.
                    values[slice(first, first + _ROWS_A_READ) if values.size > 1 else ()]


class File:
    def __init__(self, path: bytes) -> None:
        import h5py

        self._file = h5py.File(path, "r", locking=False)
        self._latest: tuple[str, Arrays] = ("", {})

    def arrays(self, group: str) -> Arrays:
        latest = self._latest  # Opening a dataset costs more than reading a row of it.
        if latest[0] != group:
            arrays = {
                name: each
                for name, each in self._file[group].items()
                if isinstance(name, str) and getattr(each, "shape", None) is not None
            }
            latest = self._latest = group, arrays
        return latest[1]

    def groups(
        self, name: str, depth: int, visits: Counter[int], chosen: Mapping[str, str]
    ) -> Iterator[tuple[str, int]]:
        group = self._file[name]
        visits[identity := hash(group)] += 1
        if visits[identity] > MAX_LINKS_TO_A_GROUP:
            raise ValueError(f"links lead to {name} in more than {MAX_LINKS_TO_A_GROUP} ways")
        inner = [each.name for each in group.values() if hasattr(each, "keys")]
        arrays = fields.renamed(self.arrays(name), chosen)
        if fields.main_field(arrays) or not (inner or depth):
            yield name, checked_count(arrays)
        elif depth < MAX_DEPTH:
            for each in inner:
                yield from self.groups(each, depth + 1, visits, chosen)
