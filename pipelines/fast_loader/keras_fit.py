"""Follow the steps that Keras's `fit` has trained.

Keras reads ahead of training, by as much as tf.data sees fit, so the batches that it has taken do
not say where to resume. It tells only its callbacks of a step, so those are listened to.
"""

import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, wraps
from typing import Any
from weakref import WeakKeyDictionary

from feedbench.pipelines.fast_loader.cursor import Cursor, Position


@dataclass
class Fit:
    """One call of `fit`. If it `is_endless`, its batches run on into the next epoch."""

    cursor: Cursor
    epoch_steps: int
    is_endless: bool
    last_batch: int = -1

    def note_trained(self, batch: int) -> None:
        """`batch` counts from 0 in each of Keras's epochs, and rises by `steps_per_execution`."""
        steps = batch - self.last_batch
        self.last_batch, start = batch, self.cursor.next_start
        done = start.step + steps
        if not self.is_endless:
            done = min(done, self.epoch_steps)
        epochs, last_step = divmod(done - 1, self.epoch_steps)
        reached = Position(start.epoch + epochs, last_step + 1)
        self.cursor.resume(reached, has_ended=reached.step == self.epoch_steps)


_about_to_start: list[Fit] = []
_under_way: WeakKeyDictionary[Any, Fit] = WeakKeyDictionary()


def is_the_caller() -> bool:
    """Whether Keras is reading the calling generator, perhaps through others."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    return any(name.startswith("keras.") and "data_adapters" in name for name in modules)


def expect(fit: Fit) -> None:
    """Follow the next `fit`, unless Keras turns out to be evaluating or predicting."""
    _listen(sys.modules["keras"].callbacks.CallbackList)
    _about_to_start[:] = [fit]


def is_training(cursor: Cursor) -> bool:
    return any(fit.cursor is cursor for fit in _under_way.values())


@cache
def _listen(callback_list: Any) -> None:
    def before(method: str, listener: Callable[..., None]) -> None:
        original = getattr(callback_list, method)

        @wraps(original)
        def listened_to(*arguments: Any, **named: Any) -> Any:
            listener(*arguments, **named)
            return original(*arguments, **named)

        setattr(callback_list, method, listened_to)

    before("on_train_begin", _on_train_begin)
    before("on_epoch_begin", _on_epoch_begin)
    before("on_train_batch_end", _on_train_batch_end)
    before("on_train_end", _on_train_end)
    for method in ("on_test_end", "on_predict_end"):
        before(method, lambda *_, **__: _about_to_start.clear())


def _on_train_begin(callbacks: Any, logs: Any = None) -> None:
    if _about_to_start:
        _under_way[callbacks] = _about_to_start.pop()


def _on_epoch_begin(callbacks: Any, epoch: int, logs: Any = None) -> None:
    if fit := _under_way.get(callbacks):
        fit.last_batch = -1


def _on_train_batch_end(callbacks: Any, batch: int, logs: Any = None) -> None:
    if fit := _under_way.get(callbacks):
        fit.note_trained(int(batch))


def _on_train_end(callbacks: Any, logs: Any = None) -> None:
    _under_way.pop(callbacks, None)
    _about_to_start.clear()
