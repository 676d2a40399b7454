"""Ask CUDA which devices it numbers 0, 1, ..., which NVML cannot say. `main` runs in a child."""

import ctypes
import functools
import os
import subprocess
import uuid

from feedbench.system import child

_TIMEOUT_S = 30


@functools.cache
def uuids(order: str | None = None, visible: str | None = None) -> list[str]:
    """Return the devices' UUIDs with no GPU- or MIG- before them, or none if CUDA does not start.

    The arguments are the values of CUDA_DEVICE_ORDER and CUDA_VISIBLE_DEVICES.
    """
    given = os.environ | {"CUDA_DEVICE_ORDER": order, "CUDA_VISIBLE_DEVICES": visible}
    variables = {name: value for name, value in given.items() if value is not None}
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
    # For a MIG instance, the first version of this call gives its parent's UUID.
    get_uuid = getattr(cuda, "cuDeviceGetUuid_v2", None) or cuda.cuDeviceGetUuid
    for ordinal in range(count.value):
        if cuda.cuDeviceGet(ctypes.byref(device), ordinal) or get_uuid(raw, device):
            return
        print(uuid.UUID(bytes=raw.raw))
