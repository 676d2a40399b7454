"""Learn which indices a map-style DataLoader asked for, to know samples by. Runs in a rank.

They are read where the sampler gives them out, in the rank, so the workers are left as they are.
"""

import operator
import sys
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from feedbench.measure.rank import declared
from feedbench.system.logs import tolerate

# The module of each framework's iterators, their base, and those that hand batches out.
_ITERATORS = {
    "torch.utils.data": (
        "torch.utils.data.dataloader",
        "_BaseDataLoaderIter",
        "_BaseDataLoaderIter",
    ),
    "paddle.io": (
        "paddle.io.dataloader.dataloader_iter",
        "_DataLoaderIterBase",
        "_DataLoaderIterSingleProcess",
        "_DataLoaderIterMultiProcess",
    ),
}
_MOST_HELD = 4096  # Batches that a wrapper may hold back.


class _Pass:
    """A sampler's iterator, which keeps each batch's indices until that batch is handed out."""

    def __init__(self, sampler: Iterator[Any]) -> None:
        self._sampler = sampler
        self.asked: deque[Any] = deque(maxlen=_MOST_HELD)

    def __iter__(self) -> "_Pass":
        return self

    def __next__(self) -> Any:
        indices = next(self._sampler)
        self.asked.append([*indices] if isinstance(indices, list) else indices)  # It may be reused.
        return indices

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__dict__["_sampler"], name)


class Indices:
    """Gives indices only while an epoch is one pass of one loader: others' would be mistaken."""

    def __init__(self) -> None:
        self._pass: object = None  # A token, since the pass itself would keep its dataset alive.
        self._handed: deque[list[int] | None] = deque(maxlen=_MOST_HELD)
        self._taken = self._mixed = False

    def hook(self, framework: str) -> None:
        module, *names = _ITERATORS[framework]
        with tolerate(AttributeError, KeyError):  # These are private names.
            base, *kinds = (getattr(sys.modules[module], name) for name in names)
            for kind in kinds:
                kind.__next__ = self._noting(kind.__next__)
            base._sampler_iter = property(lambda owner: vars(owner)["_sampler_iter"], self._begin)

    def start_epoch(self) -> None:
        self._taken = self._mixed = False

    def take(self, samples: int) -> list[int] | None:
        """Return the indices of the next batch that the rank got, if they are known."""
        self._taken = True
        indices = self._handed.popleft() if self._handed else None
        self._mixed |= indices is None or len(indices) != samples
        return None if self._mixed else indices

    def _begin(self, iterator: Any, sampler: Iterator[Any] | None) -> None:
        vars(iterator)["_sampler_iter"] = begun = None if sampler is None else _Pass(sampler)
        self._pass = begun and begun.asked
        self._handed.clear()
        self._mixed = self._taken

    def _noting(self, take: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def take_and_note(iterator: Any) -> Any:
            batch = take(iterator)
            asked = getattr(iterator._sampler_iter, "asked", None)
            self._mixed |= asked is not self._pass or not getattr(iterator, "_in_order", True)
            self._handed.append(_in_whole(iterator._dataset, asked.popleft()) if asked else None)
            return batch

        return take_and_note


def _in_whole(dataset: Any, asked: Any) -> list[int] | None:
    """Return the indices in the dataset behind any Subset, since each rank may have its own."""
    if declared.is_stream(dataset):
        return None
    with tolerate(TypeError, IndexError):  # A sampler may give keys or tuples.
        for subset in declared.subsets(dataset)[:-1]:
            asked = [subset.indices[each] for each in asked]
        return [operator.index(each) for each in asked]
    return None
