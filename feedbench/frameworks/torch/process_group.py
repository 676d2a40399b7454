"""Let code that was written for torchrun get the process group of feedbench's ranks."""

import os
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

from feedbench.frameworks.adapter import RankGroup

own = RankGroup(0, 1, None, "", False)  # The adapter sets it before it patches.
_has_joined = False


def is_available() -> bool:
    distributed = getattr(sys.modules["torch"], "distributed", None)
    return bool(distributed and distributed.is_available())


def joining(initialize: Callable[..., None]) -> Callable[..., None]:
    @wraps(initialize)
    def join_unless_joined(*args: Any, **kwargs: Any) -> None:
        global _has_joined
        torch = sys.modules["torch"]
        if torch.distributed.is_initialized():
            pass
        elif _has_joined:  # The loader has destroyed the group, and makes its own.
            initialize(*args, **kwargs)
        else:
            on_gpu = own.on_gpus and torch.cuda.is_initialized()
            backend = "cpu:gloo,cuda:nccl" if on_gpu else "gloo"
            store = _store(torch.distributed)
            initialize(backend=backend, store=store, rank=own.rank, world_size=own.world_size)
        _has_joined = True

    return join_unless_joined


def _store(distributed: Any) -> Any:
    if own.address:
        return distributed.TCPStore(*own.address, own.world_size, own.rank == 0)
    return distributed.FileStore(os.path.join(own.folder, "torch-group"), own.world_size)
