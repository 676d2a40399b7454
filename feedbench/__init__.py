"""Benchmarks for the input pipelines that feed ML training.

The names in `__all__` are the public API. Every module under this one is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from feedbench.api import compare, diagnose, run
    from feedbench.comparison import Comparison
    from feedbench.errors import UsageError
    from feedbench.fast_loader import FastLoader
    from feedbench.history.suite import Suite
    from feedbench.result import Result

__version__ = "0.1.0"
__all__ = [
    "Comparison",
    "FastLoader",
    "Result",
    "Suite",
    "UsageError",
    "compare",
    "diagnose",
    "run",
]

# Loaded on first use, so that a rank process carries none of it.
_HOMES = {
    "Comparison": "comparison",
    "FastLoader": "fast_loader",
    "Result": "result",
    "Suite": "history.suite",
    "UsageError": "errors",
    "compare": "api",
    "diagnose": "api",
    "run": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'feedbench' has no attribute {name!r}")
    return getattr(importlib.import_module(f"feedbench.{_HOMES[name]}"), name)
