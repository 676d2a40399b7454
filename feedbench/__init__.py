"""Benchmarks for the input pipelines that feed ML training.

The names in `__all__` are the public API. Every module under this one is private.
"""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from feedbench.compare.entry import compare
    from feedbench.diagnose.entry import diagnose
    from feedbench.history.suite import Suite
    from feedbench.model.comparison import Comparison
    from feedbench.model.errors import UsageError
    from feedbench.model.result import Result
    from feedbench.model.tuning import Tuning
    from feedbench.pipelines.fast_loader import FastLoader
    from feedbench.profile.entry import profile
    from feedbench.run.entry import run
    from feedbench.tune.entry import tune

__version__ = "0.1.0"
__all__ = [
    "Comparison",
    "FastLoader",
    "Result",
    "Suite",
    "Tuning",
    "UsageError",
    "compare",
    "diagnose",
    "profile",
    "run",
    "tune",
]

# Loaded on first use, so that a rank process carries none of it.
_HOMES = {
    "Comparison": "model.comparison",
    "FastLoader": "pipelines.fast_loader",
    "Result": "model.result",
    "Suite": "history.suite",
    "Tuning": "model.tuning",
    "UsageError": "model.errors",
    "compare": "compare.entry",
    "diagnose": "diagnose.entry",
    "profile": "profile.entry",
    "run": "run.entry",
    "tune": "tune.entry",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'feedbench' has no attribute {name!r}")
    return getattr(importlib.import_module(f"feedbench.{_HOMES[name]}"), name)


class _Package(ModuleType):
    """Keeps `feedbench.run` the function: importing the folder `run/` would put it in its place."""

    def __setattr__(self, name: str, value: Any) -> None:
        if not (name in _HOMES and isinstance(value, ModuleType)):
            super().__setattr__(name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, (__name__,)  # cloudpickle knows only plain modules.


sys.modules[__name__].__class__ = _Package
