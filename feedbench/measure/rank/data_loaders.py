"""Notice each torch or Paddle DataLoader that is iterated, even if wrapped. Runs in a rank."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any

from feedbench.measure.protocol import Assignment
from feedbench.measure.rank import declared, draws, same_draws
from feedbench.measure.rank.indices import Indices
from feedbench.model.built import TRACES_DRAWS
from feedbench.model.declared import Declared
from feedbench.system.logs import tolerate

_MODULES = ("torch.utils.data", "paddle.io")


class DataLoaders:
    """`latest` describes the last one to start. For `diagnose`, it traces indices and draws too."""

    def __init__(self, assignment: Assignment) -> None:
        diagnostics = assignment.diagnostics
        self.traces = bool(diagnostics and diagnostics.hashes_samples)
        self._fetches = diagnostics.fetches if diagnostics else 0
        overrides = assignment.scenario.overrides or {}
        self._traces_draws = self.traces or bool(overrides.get(TRACES_DRAWS))
        self.draws_log = draws.path(assignment.scratch, assignment.rank)
        self._workers = diagnostics.workers if diagnostics else None
        self._timed_in = assignment.scratch if diagnostics and diagnostics.profile else None
        self._hooked: set[str] = set()
        self.latest = Declared()
        self.indices = Indices()

    def hook_imported(self) -> None:
        if self._timed_in:
            from feedbench.measure.stages import hooks  # Not in a rank that is timed.

            hooks.start(self._timed_in)
            hooks.hook_paddle_readers(self._timed_in)
        for name in {*_MODULES} - self._hooked:
            if kind := getattr(sys.modules.get(name), "DataLoader", None):
                self._hooked.add(name)
                kind.__iter__ = self._noting(kind.__iter__)
                if self.traces:
                    self.indices.hook(name)
                if self._fetches:
                    same_draws.hook_fetchers(self._fetches)
                elif self._traces_draws:
                    draws.trace_fetches(self.draws_log)

    def _noting(self, start: Callable[[Any], Any]) -> Callable[[Any], Any]:
        @wraps(start)
        def note_and_start(loader: Any) -> Any:
            if self._workers is not None and loader.num_workers:
                loader.num_workers = self._workers
            with tolerate(Exception):  # A subclass may lack any attribute.
                self.latest = declared.of_data_loader(loader)
            if self._timed_in:
                from feedbench.measure.stages import hooks

                with hooks.timing_workers(loader):
                    return start(loader)
            if self.traces:
                self.latest = declared.with_lengths(self.latest, loader)
            if not self._traces_draws:
                return start(loader)
            with self._tracing_workers(loader):
                return start(loader)

        return note_and_start

    @contextmanager
    def _tracing_workers(self, loader: Any) -> Iterator[None]:
        """Have each worker trace or pin its draws, since a spawned one inherits no hook."""
        own = loader.worker_init_fn
        if self._fetches:
            loader.worker_init_fn = partial(same_draws.start_worker, self._fetches, own)
        else:
            loader.worker_init_fn = partial(draws.start_worker, self.draws_log, own)
        try:
            yield
        finally:
            loader.worker_init_fn = own
