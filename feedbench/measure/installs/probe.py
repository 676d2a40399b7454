"""Import one framework and compute on each GPU that it offers. Runs in the probe's process.

Each fact is written as soon as it is known, so that a crash or a hang shows how far it got.
"""

import importlib
import json
import os
import resource
import sys
from collections.abc import Callable
from typing import Any

from feedbench.system import procfs

_SIDE = 16
_MATRIX = (_SIDE, _SIDE)
_CONVOLVED = 3 * 3 * _SIDE  # What convolving ones with a 3x3 kernel of ones gives.


class _Torch:
    def __init__(self, module: Any) -> None:
        self._torch = module

    def build(self) -> dict[str, Any]:
        version = self._torch.version
        kinds = {"cuda": version.cuda, "rocm": version.hip, "xpu": getattr(version, "xpu", None)}
        kind = next((kind for kind, built in kinds.items() if built), "cpu")
        architectures = self._torch.cuda.get_arch_list() if version.cuda else []
        return {"build": kind, "cuda": version.cuda, "architectures": architectures}

    def count_gpus(self) -> int:
        self._torch.cuda.init()  # Unlike is_available(), it says what is wrong.
        return self._torch.cuda.device_count()

    def multiply(self, gpu: int | None) -> Any:
        return self._ones(gpu, _MATRIX) @ self._ones(gpu, _MATRIX)

    def convolve(self, gpu: int | None) -> Any:
        images, kernel = self._ones(gpu, (2, _SIDE, 8, 8)), self._ones(gpu, (8, _SIDE, 3, 3))
        return self._torch.nn.functional.conv2d(images, kernel)

    def is_on_gpu(self, tensor: Any) -> bool:
        return tensor.is_cuda

    def _ones(self, gpu: int | None, shape: tuple[int, ...]) -> Any:
        return self._torch.ones(shape, device="cpu" if gpu is None else f"cuda:{gpu}")


class _TensorFlow:
    def __init__(self, module: Any) -> None:
        self._tf = module

    def build(self) -> dict[str, Any]:
        info = self._tf.sysconfig.get_build_info()
        kind = next((kind for kind in ("cuda", "rocm") if info.get(f"is_{kind}_build")), "cpu")
        architectures = list(info.get("cuda_compute_capabilities", []))
        return {"build": kind, "cuda": info.get("cuda_version"), "architectures": architectures}

    def count_gpus(self) -> int:
        self._tf.config.set_soft_device_placement(False)
        return len(self._tf.config.list_physical_devices("GPU"))

    def multiply(self, gpu: int | None) -> Any:
        with self._on(gpu):
            return self._tf.matmul(self._tf.ones(_MATRIX), self._tf.ones(_MATRIX))

    def convolve(self, gpu: int | None) -> Any:
        with self._on(gpu):
            images, kernel = self._tf.ones((2, 8, 8, _SIDE)), self._tf.ones((3, 3, _SIDE, 8))
            return self._tf.nn.conv2d(images, kernel, 1, "VALID")

    def is_on_gpu(self, tensor: Any) -> bool:
        return "GPU:" in tensor.device

    def _on(self, gpu: int | None) -> Any:
        return self._tf.device("/CPU:0" if gpu is None else f"/GPU:{gpu}")


class _Paddle:
    def __init__(self, module: Any) -> None:
        self._paddle = module

    def build(self) -> dict[str, Any]:
        paddle = self._paddle
        if paddle.is_compiled_with_rocm():  # Such a build claims CUDA too.
            return {"build": "rocm"}
        if not paddle.is_compiled_with_cuda():
            return {"build": "xpu" if paddle.is_compiled_with_xpu() else "cpu"}
        numbers: list[int] = getattr(paddle.version, "cuda_archs", list)()
        architectures = [f"sm_{number}" for number in numbers]
        return {"build": "cuda", "cuda": paddle.version.cuda(), "architectures": architectures}

    def count_gpus(self) -> int:
        return self._paddle.device.cuda.device_count()

    def multiply(self, gpu: int | None) -> Any:
        return self._paddle.matmul(self._ones(gpu, _MATRIX), self._ones(gpu, _MATRIX))

    def convolve(self, gpu: int | None) -> Any:
        images, kernel = self._ones(gpu, (2, _SIDE, 8, 8)), self._ones(gpu, (8, _SIDE, 3, 3))
        return self._paddle.nn.functional.conv2d(images, kernel)

    def is_on_gpu(self, tensor: Any) -> bool:
        return tensor.place.is_gpu_place()

    def _ones(self, gpu: int | None, shape: tuple[int, ...]) -> Any:
        self._paddle.set_device("cpu" if gpu is None else f"gpu:{gpu}")
        return self._paddle.ones(list(shape))


# All three have the same methods, in which a `gpu` of None is the CPU.
_FRAMEWORKS: dict[str, type[_Torch | _TensorFlow | _Paddle]] = {
    "torch": _Torch,
    "tensorflow": _TensorFlow,
    "paddle": _Paddle,
}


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
    if not module.__file__:  # What is left when one of two overlapping builds is uninstalled.
        raise ImportError(f"its files are gone from {next(iter(module.__path__))}")
    if not hasattr(module, "__version__"):
        raise ImportError(f"{module.__file__} has the name of {name}, but no __version__")
    framework = _FRAMEWORKS[name](module)
    tell(stage="start", version=str(module.__version__))
    build = framework.build()
    tell(**build)
    count = 0
    try:
        count = framework.count_gpus() if build["build"] in ("cuda", "rocm") else 0
    except Exception as error:
        tell(error=_error_text(error))
    tell(gpus_seen=count)
    for gpu in range(count) or [None]:
        for stage, operation, expected in (
            ("matmul", framework.multiply, _SIDE),
            ("convolution", framework.convolve, _CONVOLVED),
        ):
            tell(stage=stage, gpu=gpu)
            tensor = operation(gpu)
            if gpu is not None and not framework.is_on_gpu(tensor):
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
