"""For `diagnose`, record what a loader declares, and trace or replay epochs. Runs in a rank."""

import json
import random
import sys
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from feedbench.measure.protocol import Assignment
from feedbench.measure.rank import heap
from feedbench.system.logs import tolerate

StartEpoch = Callable[[int], Iterator[Any]]

_MOST_DATASETS = 1000


def write_declared(source: Any, scratch: str) -> None:
    """Save the loader's length, and whether it has a tf.data cache in memory."""
    batches = None
    with tolerate(Exception):  # Any loader's __len__ may refuse.
        batches = len(source)
    dataset = source if hasattr(source, "_inputs") else getattr(source, "dataset", None)
    declared = {"batches": batches, "memory_cache": _has_memory_cache(dataset)}
    Path(scratch, "declared").write_text(json.dumps(declared))


def _has_memory_cache(dataset: Any) -> bool:
    stages = [dataset] if hasattr(dataset, "_inputs") else []
    with tolerate(Exception):  # These are TensorFlow's private names.
        for _, stage in zip(range(_MOST_DATASETS), stages, strict=False):
            if "CacheDataset" in type(stage).__name__ and not stage._filename.numpy():
                return True
            stages += stage._inputs()
    return False


def with_diagnostics(start_epoch: StartEpoch, assignment: Assignment) -> StartEpoch:
    """Return `start_epoch` with the tracing or replay that the assignment asks for, if any."""
    if not (diagnostics := assignment.diagnostics):
        return start_epoch
    steps, rewind = diagnostics.replayed_steps, _rewinder()
    most_batches = steps and steps * assignment.scenario.gpus_per_rank
    if diagnostics.takes_snapshots:
        heap.report_use(assignment.scratch)
    start_tracing = heap.report_lines(assignment.scratch) if diagnostics.traces_lines else None

    def batches(epoch: int) -> Iterator[Any]:
        if steps:
            rewind()
        stream = islice(start_epoch(0 if steps else epoch), most_batches)
        yield from islice(stream, 1)
        if start_tracing and not epoch:
            start_tracing()
        yield from stream

    return batches


def _rewinder() -> Callable[[], None]:
    """Return a function that restores the global random generators, so that a shuffle repeats."""
    states: list[tuple[Callable[[Any], Any], Any]] = [(random.setstate, random.getstate())]
    if numpy := sys.modules.get("numpy"):
        states.append((numpy.random.set_state, numpy.random.get_state()))
    if torch := sys.modules.get("torch"):
        states.append((torch.set_rng_state, torch.get_rng_state()))

    def rewind() -> None:
        for restore, state in states:
            restore(state)

    return rewind
