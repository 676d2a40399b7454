"""Notice which frameworks a loader imports, and when. Runs in a rank."""

import functools
import importlib.machinery
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, Self

from feedbench.measure.protocol import Assignment
from feedbench.measure.rank import placement, seeding
from feedbench.model.scenario import FRAMEWORKS
from feedbench.system import procfs


def builds() -> dict[str, dict[str, str | None]]:
    """Return the version of each imported framework, and the CUDA that it was built for."""
    return {
        name: {"version": str(module.__version__), "cuda": _cuda_version(name, module)}
        for name in FRAMEWORKS
        if hasattr(module := sys.modules.get(name), "__version__") and module
    }


def _cuda_version(name: str, module: ModuleType) -> str | None:
    if name == "torch":
        return module.version.cuda
    if name == "paddle":
        return module.version.cuda() if module.is_compiled_with_cuda() else None
    build = module.sysconfig.get_build_info()
    if build.get("cuda_version") or not build.get("is_cuda_build"):
        return build.get("cuda_version")
    from importlib import metadata  # Not at the top, where every rank would carry it.

    from feedbench.system.packages import required_cuda_major

    majors = map(required_cuda_major, metadata.distributions(name="tensorflow"))
    return next(majors, None) or "unknown"


def adapt(assignment: Assignment) -> None:
    """Fit the imported frameworks to this rank. Call it before the loader's code can use them."""
    placement.choose_gpus(assignment)
    seeding.seed_imported(assignment)
    if (group := _torch_distributed()) and not hasattr(group.init_process_group, "original"):
        _replace_init_process_group(group, assignment)


def join_torch_group(assignment: Assignment) -> None:
    """Give a bare `DistributedSampler(dataset)` the process group that it asks for."""
    adapt(assignment)
    if group := _torch_distributed():
        group.init_process_group("gloo")


def _torch_distributed() -> Any:
    group = getattr(sys.modules.get("torch"), "distributed", None)
    return group if group and group.is_available() else None


def _replace_init_process_group(group: Any, assignment: Assignment) -> None:
    """Let code written for torchrun call it, at any time, and get the ranks' own group."""
    original, has_joined = group.init_process_group, False

    @functools.wraps(original)
    def join_unless_joined(*args: Any, **kwargs: Any) -> None:
        nonlocal has_joined
        if group.is_initialized():
            pass
        elif has_joined:  # The loader has destroyed the group, and makes its own.
            original(*args, **kwargs)
        else:
            original(**_group_arguments(group, assignment))
        has_joined = True

    join_unless_joined.original = original  # type: ignore[attr-defined]
    group.init_process_group = group.distributed_c10d.init_process_group = join_unless_joined


def _group_arguments(group: Any, assignment: Assignment) -> dict[str, Any]:
    rank, world_size = assignment.rank, assignment.scenario.world_size
    if assignment.store:
        store = group.TCPStore(*assignment.store, world_size, rank == 0)
    else:
        store = group.FileStore(os.path.join(assignment.scratch, "torch-group"), world_size)
    on_gpu = assignment.scenario.device == "cuda" and sys.modules["torch"].cuda.is_initialized()
    backend = "cpu:gloo,cuda:nccl" if on_gpu else "gloo"
    return {"backend": backend, "store": store, "rank": rank, "world_size": world_size}


class LateImports:
    """An import hook that calls `after` with a framework's name, and its bytes and CPU time."""

    def __init__(
        self, after: Callable[[str, int, float], None], names: Sequence[str] = FRAMEWORKS
    ) -> None:
        self._names = names
        self._after = after
        self._pid = os.getpid()
        self._importing = False

    def __enter__(self) -> Self:
        sys.meta_path.insert(0, self)
        return self

    def __exit__(self, *_: object) -> None:
        sys.meta_path.remove(self)

    def is_watching(self) -> bool:
        in_rank = os.getpid() == self._pid and threading.current_thread() is threading.main_thread()
        return in_rank and not self._importing

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name not in self._names or not self.is_watching():
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if not spec or not isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            return None
        execute = spec.loader.exec_module

        def execute_and_tell(module: ModuleType) -> None:
            before = procfs.resident_anonymous(self._pid) or 0
            cpu_before = time.process_time()
            self._importing = True
            try:
                execute(module)
            finally:
                self._importing = False
            grown = (procfs.resident_anonymous(self._pid) or 0) - before
            self._after(name, grown, time.process_time() - cpu_before)

        spec.loader.exec_module = execute_and_tell  # type: ignore[method-assign]
        return spec
