"""Write each event of `voxels` straight into its batch, while it is still in the CPU's cache."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedbench.pipelines.task import Key, Task
from feedbench.pipelines.workloads import base, voxels
from feedbench.pipelines.workloads.base import Allocate, Batch


class Joiner:
    """A batch's length is known only at its end, so it gets the room that any so far has needed."""

    def __init__(self) -> None:
        self._room = 0

    def batch(self, task: Task, key: Key, empty: Allocate) -> Batch:
        epoch, ids = key
        coords, features, filled = np.empty((0, 4), np.int32), np.empty((0, 0), np.float32), 0
        for row, sample in enumerate(ids):
            points, values = task.apply(task.workload.decode, sample)
            axes, inside = voxels.moved(points, task.draws(epoch, sample))
            kept = None if inside.all() else np.flatnonzero(inside)
            end = filled + len(points if kept is None else kept)
            if end > len(coords) or not row:
                if end > self._room:
                    self._room = end * len(ids) // (row + 1) * 5 // 4
                room = max(end, self._room)  # Another thread may have set it meanwhile.
                coords = _longer(coords[:filled], empty((room, 4), np.int32))
                features = _longer(features[:filled], empty((room, values.shape[1]), np.float32))
            coords[filled:end, 0] = row
            for axis, along in enumerate(axes, 1):
                coords[filled:end, axis] = along if kept is None else along.take(kept)
            if kept is None:
                features[filled:end] = values
            else:  # The default mode checks the indices by way of a copy.
                values.take(kept, 0, features[filled:end], mode="clip")
            filled = end
        samples = base.stacked(ids, np.int64, empty)
        return {"id": samples, "coords": coords[:filled], "features": features[:filled]}


def _longer(filled: NDArray[Any], room: NDArray[Any]) -> NDArray[Any]:
    if len(filled):
        room[: len(filled)] = filled
    return room
