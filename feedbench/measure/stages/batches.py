"""Time the calls that take a loader's batches, in the process that trains on them."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

from feedbench.measure.rank.batch import Counter
from feedbench.measure.stages.discovery import look_again, run_task
from feedbench.measure.stages.tf_ops import NativeOps
from feedbench.model.tasks import NEXT


class Batches:
    def __init__(self, id_key: str, expected: Callable[[], tuple[int | None, bool]]) -> None:
        self._counter, self._expected = Counter(id_key), expected
        self._native: NativeOps | None = None
        self.samples = 0  # In the latest batch.

    def begin(self, loader: Any, iterator: Any) -> None:
        look_again()
        is_tf = "tensorflow" in sys.modules and hasattr(loader, "element_spec")
        self._native = NativeOps(loader, iterator) if is_tf else None

    def take(self, fetch: Callable[[], Any]) -> Any:
        self.samples = 0
        batch = run_task(NEXT, fetch, self._count)
        if self._native:
            self._native.after_batch(self.samples)
        return batch

    def of(self, loader: Any, iterator: Iterator[Any]) -> Iterator[Any]:
        self.begin(loader, iterator)
        while True:
            try:
                yield self.take(iterator.__next__)
            except StopIteration:
                return

    def _count(self, batch: Any) -> int:
        self.samples = self._counter.count(batch, *self._expected()) or 1
        return self.samples
