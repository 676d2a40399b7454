"""Run a function in each worker that a rank starts from now on, by any start method."""

import multiprocessing
import os
from collections.abc import Callable
from typing import Any


def call_in_each(function: Callable[..., object], *arguments: object) -> None:
    """Have each new worker and its own workers call it. Spawned ones import it by name."""
    hook = _Hook(function, arguments)
    # A new Process copies this, and spawn and forkserver send it along as a pickle.
    multiprocessing.current_process()._config[function.__name__] = hook  # type: ignore[attr-defined]


class _Hook:
    def __init__(self, function: Callable[..., object], arguments: tuple[object, ...]) -> None:
        self._call = function, arguments
        os.register_at_fork(after_in_child=lambda: function(*arguments))

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, self._call


def _arrive(function: Callable[..., object], arguments: tuple[object, ...]) -> _Hook:
    function(*arguments)
    return _Hook(function, arguments)
