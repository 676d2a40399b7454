"""A native parser that never frees its buffers, behind a DataLoader. `free=true` is the fix."""

import ctypes
import os
import signal
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, DistributedSampler, get_worker_info

POINTS = 2048  # So an event has 8 KiB for each feature.

libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.POINTER(ctypes.c_float)
libc.malloc.argtypes = [ctypes.c_size_t]


class Events:
    def __init__(self, count: int, features: int, free: bool, cap_bytes: int) -> None:
        self.count, self.features, self.free, self.cap_bytes = count, features, free, cap_bytes
        self.leaked = 0

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, event: int) -> dict[str, Any]:
        rng = np.random.default_rng(event)
        columns = [self.parse(rng) for _ in range(self.features)]
        return {"id": event, "features": np.stack(columns, axis=1)}

    def parse(self, rng: np.random.Generator) -> Any:
        """Return a column parsed as a C library would, in malloc's memory, unseen by Python."""
        buffer = libc.malloc(4 * POINTS)
        values = np.ctypeslib.as_array(buffer, (POINTS,))
        rng.random(dtype=np.float32, out=values)
        column = values[::16].copy()
        if self.free:
            libc.free(buffer)
        else:
            self.leaked += 4 * POINTS
            self.stop_at_the_cap()
        return column

    def stop_at_the_cap(self) -> None:
        """Past the cap, die as if by the OOM killer, long before the host is short of memory."""
        if self.leaked <= self.cap_bytes:
            return
        if get_worker_info():
            os.kill(os.getpid(), signal.SIGKILL)
        raise MemoryError(f"the parser has leaked its cap of {self.cap_bytes >> 20} MiB")


def build(
    features: int = 3,
    free: bool = False,
    cap_mib: int = 1024,
    samples: int = 2048,
    batch_size: int = 16,
    workers: int = 2,
) -> Any:
    events = Events(samples, features, free, cap_mib << 20)
    return DataLoader(events, batch_size, sampler=DistributedSampler(events), num_workers=workers)
