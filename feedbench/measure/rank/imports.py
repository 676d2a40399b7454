"""Fit each framework that a loader imports to its rank, and learn what the import cost.

The ranks take the host's GPUs in turn. CUDA's numbering stays as it is under torchrun, so a loader
that names a GPU by LOCAL_RANK gets that one. Only TensorFlow is shown no other, and numbers it 0.
"""

import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Self

from feedbench.frameworks import registry
from feedbench.frameworks.adapter import RankGroup
from feedbench.measure.protocol import Assignment
from feedbench.system import procfs
from feedbench.system.imports import Execute, ImportHook

_adapted: set[str] = set()


def adapt(assignment: Assignment) -> None:
    """Give the frameworks this rank's GPUs and group, before the loader's code can use them."""
    scenario, rank = assignment.scenario, assignment.rank
    first = rank % scenario.ranks * scenario.gpus_per_rank
    on_gpus = scenario.device == "cuda"
    for framework in registry.imported():
        if framework.name not in _adapted:
            _adapted.add(framework.name)
            framework.devices.take(range(first, first + scenario.gpus_per_rank))
            framework.prepare_group(
                RankGroup(rank, scenario.world_size, assignment.store, assignment.scratch, on_gpus)
            )


def join_groups(assignment: Assignment) -> None:
    adapt(assignment)
    for framework in registry.imported():
        framework.join_group()


class FrameworkImports(ImportHook):
    """Calls `after` with a framework's name, and the bytes and CPU time that its import took."""

    def __init__(self, after: Callable[[str, int, float], None]) -> None:
        super().__init__(registry.FRAMEWORKS, self._measure)
        self._after = after
        self._pid = os.getpid()
        self._is_importing = False

    def __enter__(self) -> Self:
        sys.meta_path.insert(0, self)
        return self

    def __exit__(self, *_: object) -> None:
        sys.meta_path.remove(self)

    def _measure(self, name: str, execute: Execute) -> None:
        in_rank = os.getpid() == self._pid and threading.current_thread() is threading.main_thread()
        if self._is_importing or not in_rank:
            return execute()
        before, cpu_before = procfs.resident_anonymous(self._pid) or 0, time.process_time()
        self._is_importing = True
        try:
            execute()
        finally:
            self._is_importing = False
        grown = (procfs.resident_anonymous(self._pid) or 0) - before
        return self._after(name, grown, time.process_time() - cpu_before)
