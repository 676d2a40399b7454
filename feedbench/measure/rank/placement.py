"""Make a rank's own GPU the default of each framework that its loader imports. Runs in a rank.

The ranks take the host's GPUs in turn. CUDA's numbering stays as it is under torchrun, so a loader
that names a GPU by LOCAL_RANK gets that one. Only TensorFlow is shown no other, and numbers it 0.
"""

import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from feedbench.measure.protocol import Assignment

_placed: set[str] = set()


def choose_gpus(assignment: Assignment) -> None:
    """Place each framework that has been imported since the last call."""
    scenario = assignment.scenario
    first = assignment.rank % scenario.ranks * scenario.gpus_per_rank
    wanted = range(first, first + scenario.gpus_per_rank)
    for name, place in _PLACERS.items():
        if name not in _placed and hasattr(sys.modules.get(name), "__version__"):
            _placed.add(name)
            place(sys.modules[name], wanted)


def before_tensorflow_starts(call: Callable[[], None]) -> None:
    """Call it once, ahead of TensorFlow's first operation, after which `tf.config` is fixed."""
    if not (module := sys.modules.get("tensorflow.python.eager.context")):
        return
    context, lock, pending = module.context(), threading.RLock(), [call]
    start = context.ensure_initialized

    def call_and_start() -> None:
        with lock:  # Other threads wait here, and `call` itself may start TensorFlow.
            if pending:
                pending.pop()()
            start()
            context.ensure_initialized = start

    context.ensure_initialized = call_and_start


def _place_torch(torch: Any, wanted: range) -> None:
    def choose() -> None:
        if own := wanted[0] % torch.cuda.device_count():
            torch.cuda.set_device(own)

    # Choosing now would take GPU memory even for a loader that never uses CUDA.
    when_cuda_starts = getattr(getattr(torch, "cuda", None), "_lazy_call", None)
    if wanted[0] and when_cuda_starts and not torch.cuda.is_initialized():
        when_cuda_starts(choose)


def _place_tensorflow(tf: Any, wanted: range) -> None:
    def choose() -> None:
        gpus = tf.config.list_physical_devices("GPU")
        if gpus and tf.config.get_visible_devices("GPU") == gpus:  # Else the loader has chosen.
            own = sorted({each % len(gpus) for each in wanted})
            tf.config.set_visible_devices([gpus[each] for each in own], "GPU")

    before_tensorflow_starts(choose)  # It takes memory on every GPU that is visible then.


def _place_paddle(paddle: Any, wanted: range) -> None:
    selected = "FLAGS_selected_gpus"  # What `set_device("gpu")` means.
    if wanted[0] and selected not in os.environ and paddle.get_device() == "gpu:0":
        os.environ[selected] = own = str(wanted[0] % paddle.device.cuda.device_count())
        paddle.set_device(f"gpu:{own}")


_PLACERS = {"torch": _place_torch, "tensorflow": _place_tensorflow, "paddle": _place_paddle}
