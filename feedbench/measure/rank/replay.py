"""For `diagnose`, trace or replay epochs. Runs in a rank."""

import os
import random
import sys
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from feedbench.measure.protocol import Assignment
from feedbench.measure.rank import heap
from feedbench.measure.rank.descendants import call_in_each
from feedbench.system import procfs

StartEpoch = Callable[[int], Iterator[Any]]


def with_diagnostics(start_epoch: StartEpoch, assignment: Assignment) -> StartEpoch:
    """Return `start_epoch` with the tracing or replay that the assignment asks for, if any."""
    if not (diagnostics := assignment.diagnostics):
        if assignment.scenario.is_trial:
            heap.report_kept(assignment.scratch)
        return start_epoch
    steps, rewind = diagnostics.replayed_steps, _rewinder()
    most_batches = steps and steps * assignment.scenario.gpus_per_rank
    if diagnostics.takes_snapshots:
        heap.report_use(assignment.scratch)
    if diagnostics.py_spy:  # py-spy is the supervisor's child, and no worker inherits the leave.
        procfs.allow_tracing_by(os.getppid())
        call_in_each(procfs.allow_tracing_by, os.getppid())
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
