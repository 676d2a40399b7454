"""Particle tracks as sparse voxels in a 768 cube, with 12 features each, in one HDF5 file."""

from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from feedbench.datasets.generators.photos import SEED

COUNT = 128
_CUBE = 768
_FEATURES = 12


def generate(folder: Path, count: int = COUNT) -> None:
    rng = np.random.default_rng([SEED, 4])
    events = [_event(rng) for _ in range(count)]
    with h5py.File(folder / "events.h5", "w") as file:
        file["coords"] = np.concatenate(events)
        file["features"] = rng.standard_exponential((len(file["coords"]), _FEATURES), np.float32)
        file["offsets"] = np.cumsum([0, *map(len, events)])


def _event(rng: np.random.Generator) -> NDArray[np.int16]:
    vertex = rng.uniform(0.25 * _CUBE, 0.75 * _CUBE, 3)
    tracks = []
    for _ in range(rng.integers(2, 16)):
        direction = rng.normal(size=3)
        along = rng.uniform(0, rng.uniform(40, 400), (rng.integers(300, 3000), 1))
        line = vertex + along * direction / np.linalg.norm(direction)
        tracks.append(line + rng.normal(0, 2, (len(along), 3)))
    voxels = np.concatenate(tracks).astype(np.int64)
    inside = voxels[((voxels >= 0) & (voxels < _CUBE)).all(axis=1)]
    distinct = np.unique(np.ravel_multi_index(tuple(inside.T), (_CUBE,) * 3))
    return np.stack(np.unravel_index(distinct, (_CUBE,) * 3), axis=1).astype(np.int16)
