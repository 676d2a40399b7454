"""Sparse 3-D points in a 768 cube: random flips and a shift, joined into one list a batch."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedbench.datasets import fields
from feedbench.pipelines.workloads import base
from feedbench.pipelines.workloads.base import Allocate, Batch, Decoded, Draws, Sample, Workload

CUBE = 768
MAX_SHIFT = 32


def _shifts(draws: Draws) -> list[int]:
    return [int(draw * (2 * MAX_SHIFT + 1)) - MAX_SHIFT for draw in draws[3:]]


def moved(points: NDArray[np.int16], draws: Draws) -> tuple[list[Any], NDArray[np.bool_]]:
    """Return the flipped and shifted x, y and z, and which points are still in the cube."""
    axes = [
        CUBE - 1 + shift - column if draw < 0.5 else column + shift
        for column, shift, draw in zip(points.T, _shifts(draws), draws, strict=False)
    ]
    x, y, z = (each.view(np.uint16) for each in axes)  # Negative values become large.
    return axes, np.maximum(np.maximum(x, y), z) < CUBE


class Voxels(Workload):
    draws = 6

    def __init__(self, features: int | None = None) -> None:
        self.features = features

    def decode(self, record: fields.Record) -> Decoded:
        """Return points and features. Points off the cube's grid, as in metres, are rescaled."""
        points, features = fields.point_cloud(record)
        if features.shape[1] < (self.features or 0):
            raise ValueError(f"expected {self.features} features, but it has {features.shape[1]}")
        if self.features is None:
            self.features = features.shape[1]  # The first sample decoded settles it for the rest.
        whole = points.dtype.kind != "f" or (points == np.floor(points)).all()
        if not whole or points.min() < 0 or points.max() >= CUBE:
            points = points.astype(np.float64) - points.min(axis=0)
            points *= (CUBE - 1) / (points.max() or 1)
        return points.astype(np.int16), np.ascontiguousarray(features[:, : self.features])

    def augment(self, decoded: Decoded, draws: Draws) -> Sample:
        points, features = decoded
        axes, inside = moved(points, draws)
        coords = np.stack(axes, axis=1)
        if inside.all():
            return {"coords": coords, "features": features}
        return {"coords": coords.compress(inside, 0), "features": features.compress(inside, 0)}

    def collate(self, samples: Iterable[Sample], count: int, empty: Allocate) -> Batch:
        """Concatenate the samples. A row of `coords` is the sample's index, then x, y and z."""
        events = list(samples)
        lengths = [len(event["coords"]) for event in events]
        coords = empty((sum(lengths), 4), np.int32)
        coords[:, 0] = np.repeat(np.arange(count), lengths)
        np.concatenate([event["coords"] for event in events], out=coords[:, 1:])
        features = empty((sum(lengths), events[0]["features"].shape[1]), np.float32)
        np.concatenate([event["features"] for event in events], out=features)
        ids = base.stacked([event["id"] for event in events], np.int64, empty)
        return {"id": ids, "coords": coords, "features": features}

    def reference(self, decoded: Decoded, draws: Draws) -> Sample:
        points, features = decoded
        coords = np.where(np.array(draws[:3]) < 0.5, CUBE - 1 - points, points) + _shifts(draws)
        inside = ((coords >= 0) & (coords < CUBE)).all(axis=1)
        return {"coords": coords[inside].astype(np.int32), "features": features[inside]}
