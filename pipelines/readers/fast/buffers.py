"""Reuse a batch's memory once nothing refers to it.

A new batch of tens of MiB comes straight from the kernel, which must then zero every page of it.
"""

import math
import weakref
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LEAST_BYTES = 2**17  # Below this, malloc keeps freed memory by itself.


class BufferPool:
    def __init__(self, keep: int) -> None:
        self._free: deque[NDArray[np.uint8]] = deque(maxlen=keep)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size < _LEAST_BYTES:
            return np.empty(shape, dtype)
        buffer = self._take(size)
        # Over a memoryview, this array is the base of every view and tensor that is made from it,
        # so it dies last, and a batch that someone keeps is never written over.
        lent = np.frombuffer(buffer.data, dtype, math.prod(shape))
        weakref.finalize(lent, self._free.append, buffer)
        return lent.reshape(shape)

    def _take(self, size: int) -> NDArray[np.uint8]:
        for _ in range(len(self._free)):
            try:
                buffer = self._free.popleft()
            except IndexError:
                break
            if size <= len(buffer) <= 4 * size:
                return buffer
            self._free.append(buffer)
        return np.empty(size, np.uint8)
