"""Check the arguments that only FastLoader has."""

import os
from collections import Counter
from typing import Any

import numpy as np

from feedbench.datasets.stores import locations
from feedbench.model.errors import UsageError
from feedbench.model.options import boolean, whole_number
from feedbench.pipelines.catalog import WORKLOADS

_MOST_SIDE = 8192
_PATHS = ("data", "data_root", "tokenizer")


def picture_settings(
    workload: str, train: bool, size: Any, mean: Any, std: Any, transform: Any
) -> dict[str, Any]:
    """Return the checked arguments of an image workload, of those that were given."""
    given = {"train": None if boolean("train", train) else False, "size": size}
    given |= {"mean": mean, "std": std, "transform": transform}
    given = {name: value for name, value in given.items() if value is not None}
    for name, value in given.items():
        if name in ("train", "size") and workload != "classify":
            raise UsageError(f"{name} is for the classify workload")
        if "image" not in WORKLOADS[workload].fields:
            raise UsageError(f"{name} is for the workloads of images")
        if name == "size":
            whole_number(1, _MOST_SIDE)(name, value)
        elif name in ("mean", "std"):
            given[name] = _by_channel(name, value)
        elif name == "transform" and not callable(value):
            raise UsageError(f"transform must be a function of an image, not {value!r}")
    return given


def _by_channel(name: str, value: Any) -> Any:
    try:
        levels = np.broadcast_to(np.asarray(value, float), 3)
    except (TypeError, ValueError):
        levels = np.array(np.nan)
    if not ((levels >= 0) & (levels <= 1)).all() or (name == "std" and not levels.all()):
        raise UsageError(f"{name} must be three numbers on a scale of 0 to 1, not {value!r}")
    return levels


def class_names(classes: Any) -> list[str]:
    is_a_list = isinstance(classes, list | tuple | np.ndarray)
    if not is_a_list or not all(isinstance(name, str) for name in classes):
        raise UsageError(f"classes must be a list of names, not {classes!r:.80}")
    names = [*map(str, classes)]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise UsageError(f"classes has {twice[0]!r} more than once")
    return names


def portable(given: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments with absolute paths, for a copy that has another working folder."""
    paths = {name: os.fspath(given[name]) for name in _PATHS if given.get(name)}
    return given | {name: locations.absolute(path) for name, path in paths.items()}
