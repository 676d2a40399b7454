"""Ask CUDA in which order it numbers the GPUs, which NVML cannot say. `main` runs in a child."""

import ctypes
import functools
import os
import subprocess
import uuid

from feedbench.system import child

_TIMEOUT_S = 30


@functools.cache
def fastest_first() -> list[str]:
    """Return the GPUs' UUIDs in CUDA's default order, or none if CUDA does not start."""
    variables = os.environ | {"CUDA_DEVICE_ORDER": "FASTEST_FIRST"}
    variables.pop("CUDA_VISIBLE_DEVICES", None)
    # In a child, since starting CUDA here would break it in any process forked from this one.
    popen = child.popen_options(__name__, env=variables)
    try:
        done = subprocess.run(**popen, capture_output=True, timeout=_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        return []
    return done.stdout.decode(errors="replace").split()


def main() -> None:
    cuda = ctypes.CDLL("libcuda.so.1")
    count, device, raw = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(16)
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        return
    for ordinal in range(count.value):
        if cuda.cuDeviceGet(ctypes.byref(device), ordinal) or cuda.cuDeviceGetUuid(raw, device):
            return
        print(f"GPU-{uuid.UUID(bytes=raw.raw)}")
