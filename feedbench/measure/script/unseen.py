"""Notice that a script trains on batches that feedbench does not see, and have it stopped."""

import sys
import time
from collections.abc import Callable, Iterator
from functools import wraps
from types import ModuleType
from typing import Any

from feedbench.measure.protocol import Assignment
from feedbench.measure.script import choice, finders, handover
from feedbench.system.logs import tolerate

_LEAST_STEPS = 3
_BEFORE_A_LOADER_S = 5.0  # A script may fit something small as it starts.
_AFTER_A_PASS_S = 15.0  # It may have batches in hand, or another model to train between epochs.
_TRAINS = "_feedbench_trains"
_FAST_LOADER = "feedbench.pipelines.fast_loader"
MODULES = (*finders.MODULES, _FAST_LOADER)


class UnseenTraining:
    """Counts training steps from the start until `pause`, and from each `resume`."""

    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._hooked: set[str] = set()
        self._torch_hook: Any = None
        # With --loader, the user has said that training comes later.
        self._limit_s: float | None = None if assignment.scenario.loader else _BEFORE_A_LOADER_S
        self._steps, self._first_at = 0, 0.0

    def hook_imported(self) -> None:
        for name in MODULES:
            if name in sys.modules and name not in self._hooked:
                with tolerate(AttributeError, KeyError):  # It is half imported, or has changed.
                    self._hook(name, sys.modules[name])
                    self._hooked.add(name)

    def pause(self) -> None:
        """The training loader has given a batch."""
        self._limit_s = None
        if self._torch_hook:
            self._torch_hook.remove()
            self._torch_hook = None

    def resume(self) -> None:
        """Its pass has ended."""
        self._limit_s, self._steps = _AFTER_A_PASS_S, 0
        if "torch" in self._hooked:
            self._hook_optimizers()

    def _hook(self, name: str, module: ModuleType) -> None:
        if name == "torch":
            self._hook_optimizers()
        elif name == "paddle":
            module.Tensor.backward = self._counting(module.Tensor.backward)
        elif name == "tensorflow":
            self._hook_tensorflow(module)
        elif name == _FAST_LOADER:
            module.FastLoader.__iter__ = self._counting_each(module.FastLoader.__iter__)
        else:
            kind = module.callbacks.CallbackList
            kind.on_train_batch_end = self._counting(kind.on_train_batch_end)

    def _hook_optimizers(self) -> None:
        register = sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook
        if self._limit_s and not self._torch_hook:
            self._torch_hook = register(lambda *_: self._note_step())

    def _hook_tensorflow(self, tf: ModuleType) -> None:
        """A step is a gradient, or a `tf.function` that has one or trains on an iterator."""
        compiled: Any = type(tf.function(lambda: None))
        gradient, call = tf.GradientTape.gradient, compiled.__call__
        traced = 0

        @wraps(gradient)
        def count_gradient(*args: Any, **kwargs: Any) -> Any:
            nonlocal traced
            if tf.executing_eagerly():
                self._note_step()
            else:
                traced += 1
            return gradient(*args, **kwargs)

        @wraps(call)
        def count_call(function: Any, *args: Any, **kwargs: Any) -> Any:
            before, outcome = traced, call(function, *args, **kwargs)
            if traced > before:
                vars(function)[_TRAINS] = True
            if self._limit_s and tf.executing_eagerly():
                iterates = any("Iterator" in type(each).__name__ for each in args)
                is_named_so = choice.trains(getattr(function, "__name__", ""))
                if _TRAINS in vars(function) or (iterates and is_named_so):
                    self._note_step()
            return outcome

        for hook in (count_gradient, count_call):
            hook.__dict__["autograph_info__"] = None  # Or AutoGraph would rewrite this code.
        tf.GradientTape.gradient, compiled.__call__ = count_gradient, count_call

    def _counting(self, step: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(step)
        def count_and_step(*args: Any, **kwargs: Any) -> Any:
            self._note_step()
            return step(*args, **kwargs)

        return count_and_step

    def _counting_each(self, start: Callable[[Any], Iterator[Any]]) -> Callable[..., Any]:
        @wraps(start)
        def count_batches(loader: Any) -> Iterator[Any]:
            for batch in start(loader):
                if choice.has_gradients() and choice.by_callers() is not False:
                    self._note_step()
                yield batch

        return count_batches

    def _note_step(self) -> None:
        if not self._limit_s:
            return
        self._steps += 1
        if self._steps == 1:
            self._first_at = time.monotonic()
            handover.note(self._assignment, "trains", str(choice.user_site()))
        elif self._steps >= _LEAST_STEPS and time.monotonic() > self._first_at + self._limit_s:
            self._limit_s = None
            handover.ask_to_stop(self._assignment, "unseen", str(choice.user_site()))
