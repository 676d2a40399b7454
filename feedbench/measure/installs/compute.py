"""Import one framework and compute on each GPU that it offers. It runs in a child process.

Each fact is written as soon as it is known, so that a crash or a hang shows how far it got.
"""

import importlib
import json
import os
import resource
import sys
from collections.abc import Callable
from typing import Any

from feedbench.frameworks.devices import SIDE
from feedbench.frameworks.registry import FRAMEWORKS
from feedbench.system import procfs

_CONVOLVED = 3 * 3 * SIDE  # What convolving ones with a 3x3 kernel of ones gives.


def main() -> None:
    procfs.die_with_parent()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    name, path = sys.argv[1:]
    del sys.argv[1:]
    with open(path, "a") as report:

        def tell(**facts: Any) -> None:
            print(json.dumps(facts), file=report, flush=True)

        try:
            _examine(name, tell)
        except Exception as error:
            tell(outcome="raised", error=_error_text(error))
    os._exit(0)  # A framework's own shutdown can hang or crash.


def _examine(name: str, tell: Callable[..., None]) -> None:
    module = importlib.import_module(name)
    if not module.__file__:  # Uninstalling one of two overlapping builds leaves a bare folder.
        raise ImportError(f"its files are gone from {next(iter(module.__path__))}")
    if not hasattr(module, "__version__"):
        raise ImportError(f"{module.__file__} has the name of {name}, but no __version__")
    devices = FRAMEWORKS[name].devices
    tell(stage="start", version=str(module.__version__))
    build = devices.build()
    tell(**build)
    count = 0
    try:
        count = devices.count_gpus() if build["build"] in ("cuda", "rocm") else 0
    except Exception as error:
        tell(error=_error_text(error))
    tell(gpus_seen=count)
    for gpu in range(count) or [None]:
        for stage, operation, expected in (
            ("matmul", devices.multiply, SIDE),
            ("convolution", devices.convolve, _CONVOLVED),
        ):
            tell(stage=stage, gpu=gpu)
            tensor = operation(gpu)
            if gpu is not None and not devices.is_on_gpu(tensor):
                tell(outcome="cpu", error=f"a {stage} meant for GPU {gpu} ran on the CPU")
                return
            # Reading it back waits for the kernel, and one that never ran may raise nothing.
            value = float(tensor[(0,) * len(tensor.shape)])
            if not abs(value - expected) < 0.01 * expected:
                raise ArithmeticError(f"it gave {value:g} in place of {expected}")
        if gpu is not None:
            tell(gpus_reached=gpu + 1)
    tell(outcome="gpu" if count else "cpu")


def _error_text(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
