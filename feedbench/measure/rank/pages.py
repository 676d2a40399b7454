"""Touch a batch's memory, as copying it to a device would."""

import mmap
from typing import Any

from feedbench.frameworks import registry
from feedbench.model.nests import MAX_DEPTH, SCALARS, children


def read_memory(value: Any, depth: int = 0) -> None:
    """Read from every page, so that a mapped or shared batch is paid for as a copy would pay.

    Moving the bytes is the copy engine's work, not the CPU's, so one byte a page is enough.
    """
    if type(value).__name__ == "ndarray" and (value.base is None or value.nbytes < mmap.PAGESIZE):
        return  # An array that owns its memory was filled by this process.
    if isinstance(value, SCALARS) or depth > MAX_DEPTH:
        return
    if isinstance(value, list) and all(isinstance(end, SCALARS) for end in value[:1] + value[-1:]):
        return  # A long list of numbers is already in this process's memory.
    if (parts := children(value)) is not None:
        for _, child in parts:
            read_memory(child, depth + 1)
    elif hasattr(value, "__array__"):
        _read_array(value)


def _read_array(value: Any) -> None:
    import numpy as np  # Not at the top: the loader's module may set its thread counts first.

    if not isinstance(value, np.ndarray):
        views = (each.mapped_bytes(value) for each in registry.imported())
        if (value := next((each for each in views if each is not None), None)) is None:
            return
    if value.nbytes >= mmap.PAGESIZE and not value.dtype.hasobject:
        stride = max(1, mmap.PAGESIZE // value.itemsize)
        (value.ravel("K") if value.flags.forc else value.flat)[::stride].copy()
