"""Benchmarks for the input pipelines that feed ML training.

The names in `__all__` are the public API. Every module under this one is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from feedbench.commands.compare.entry import compare
    from feedbench.commands.diagnose.entry import diagnose
    from feedbench.commands.profile.entry import profile
    from feedbench.commands.run.entry import run
    from feedbench.commands.tune.entry import tune
    from feedbench.history.suite import Suite
    from feedbench.model.errors import UsageError
    from feedbench.model.files.comparison import Comparison
    from feedbench.model.files.tuning import Tuning
    from feedbench.model.result import Result
    from feedbench.pipelines.fast_loader import FastLoader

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
    "Comparison": "model.files.comparison",
    "FastLoader": "pipelines.fast_loader",
    "Result": "model.result",
    "Suite": "history.suite",
    "Tuning": "model.files.tuning",
    "UsageError": "model.errors",
    "compare": "commands.compare.entry",
    "diagnose": "commands.diagnose.entry",
    "profile": "commands.profile.entry",
    "run": "commands.run.entry",
    "tune": "commands.tune.entry",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'feedbench' has no attribute {name!r}")
    return getattr(importlib.import_module(f"feedbench.{_HOMES[name]}"), name)
