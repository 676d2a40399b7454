"""Small stand-ins for builds that need a GPU, or that cannot share one environment."""

import base64
import hashlib

_COMMON = """
import contextlib, os, signal, subprocess, sys, time
from types import SimpleNamespace as Names

class Tensor:
    def __init__(self, shape, gpu, value=1):
        self.shape, self.gpu, self.value = shape, gpu, value
        self.is_cuda = gpu is not None
        self.device = "/device:" + ("CPU:0" if gpu is None else f"GPU:{gpu}")
        self.place = Names(is_gpu_place=lambda: self.is_cuda)

    def __getitem__(self, index):
        return self.value

    def __matmul__(self, other):
        return compute("matmul", self, self.shape[1])

def compute(operation, tensor, value):
    scope = globals() | {"gpu": tensor.gpu, "value": value}
    exec(HOOKS.get(operation, ""), scope)
    return Tensor(tensor.shape, scope["gpu"], scope["value"])

def conv2d(images, kernel, *options):
    return compute("convolution", images, 144)

def count():
    exec(HOOKS.get("start", ""))
    return GPUS

def choose(device):
    global current
    current = None if "cpu" in device.lower() else int(device.rpartition(":")[2])
    return contextlib.nullcontext()

def ones(shape, device=None):
    if device:
        choose(device)
    return Tensor(shape, current)

matmul = Tensor.__matmul__
nn = Names(conv2d=conv2d, functional=Names(conv2d=conv2d))
exec(HOOKS.get("imported", ""))
"""
_APIS = {
    "torch": """
version = Names(cuda=CUDA, hip=None)
cuda = Names(init=count, device_count=lambda: GPUS, get_arch_list=lambda: ARCHITECTURES)
""",
    "tensorflow": """
device = choose
sysconfig = Names(get_build_info=lambda: {"is_cuda_build": bool(CUDA)})
config = Names(set_soft_device_placement=bool, list_physical_devices=lambda kind: [kind] * count())
""",
    "paddle": """
set_device = choose
is_compiled_with_rocm = is_compiled_with_xpu = bool
is_compiled_with_cuda = lambda: bool(CUDA)
version = Names(cuda=lambda: CUDA, cuda_archs=lambda: [int(each[3:]) for each in ARCHITECTURES])
device = Names(cuda=Names(device_count=count))
""",
}


def package(site, name, version, requires=(), files=None):
    """As an installer does it: another package's files are overwritten without a word."""
    record = []
    for path, text in (files or {}).items():
        (site / path).parent.mkdir(parents=True, exist_ok=True)
        (site / path).write_text(text)
        digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode()
        record.append(f"{path},sha256={digest.rstrip('=')},{len(text)}\n")
    info = site / f"{name.replace('-', '_')}-{version}.dist-info"
    info.mkdir(parents=True, exist_ok=True)
    lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {r}" for r in requires)]
    (info / "METADATA").write_text("\n".join(lines) + "\n")
    (info / "RECORD").write_text("".join(record))
    return info


def framework(
    site, name, version="2.16.0", *, cuda=None, gpus=0, architectures=(), requires=(), **hooks
):
    """A hook is code that runs at `imported`, `start`, `matmul` or `convolution`."""
    module = next(each for each in _APIS if name.startswith(each))
    settings = (version, cuda, gpus, list(architectures), hooks)
    head = f"__version__, CUDA, GPUS, ARCHITECTURES, HOOKS = {settings!r}\n"
    files = {f"{module}/__init__.py": head + _COMMON + _APIS[module]}
    return package(site, name, version, requires, files)
