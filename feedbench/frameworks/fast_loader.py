"""The adapter for `FastLoader`, which only shows that a script trains on one."""

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

from feedbench.frameworks import events, sites
from feedbench.frameworks.adapter import Adapter, Patch
from feedbench.frameworks.events import Listener


def _batches_as_steps(start: Callable[[Any], Iterator[Any]]) -> Callable[..., Any]:
    from feedbench.frameworks.registry import has_gradients  # It imports this module.

    @wraps(start)
    def count_batches(loader: Any) -> Iterator[Any]:
        for batch in start(loader):
            if has_gradients() and sites.by_callers() is not False:
                events.emit(Listener.step_ended)
            yield batch

    return count_batches


class Fast(Adapter):
    name = "feedbench.pipelines.fast_loader"
    patches = [Patch(name, "FastLoader.__iter__", Listener.step_ended, _batches_as_steps)]


ADAPTERS = [Fast()]
