"""Gather the Evidence that a launch leaves in its scratch folder."""

import json
import pickle
from pathlib import Path

from feedbench.measure.rank import delivery_log, heap
from feedbench.model.evidence import Evidence, MemorySnapshot
from feedbench.model.result import Result
from feedbench.system import procfs

_DISCARDED = b"did not fully read the dataset being cached"


def save(scratch: str, snapshots: list[MemorySnapshot], whole_epochs: int) -> None:
    Path(scratch, "snapshots").write_bytes(pickle.dumps((snapshots, whole_epochs)))


def collect(result: Result, scratch: str) -> Evidence:
    saved = procfs.read(f"{scratch}/snapshots")
    snapshots, whole_epochs = pickle.loads(saved) if saved else ([], 0)
    ranks = range(result.scenario.ranks if result.scenario.hosts == 1 else 0)
    stacks = procfs.read(f"{scratch}/stacks")
    return Evidence(
        result,
        [delivery_log.read(scratch, rank) for rank in ranks],
        snapshots,
        whole_epochs,
        json.loads(procfs.read(f"{scratch}/declared") or b"{}"),
        _DISCARDED in ((snapshots and procfs.read(f"{scratch}/rank0.log")) or b""),
        heap.lines(scratch),
        stacks.decode(errors="replace") if stacks else None,
    )
