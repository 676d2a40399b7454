"""Make batches in the form that a training loop asks for: transformed, and as its tensors."""

import importlib
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedbench.model.errors import UsageError
from feedbench.pipelines.workloads.base import Batch


@dataclass(frozen=True)
class Form:
    framework: str
    as_tuple: Sequence[str] | None
    transform: Callable[..., Any] | None
    pin_memory: bool

    @property
    def has_tensors(self) -> bool:
        """Whether a batch holds the framework's tensors, whose channels come first."""
        return self.framework in ("torch", "paddle")

    @cached_property
    def module(self) -> Any:
        return importlib.import_module(self.framework)

    @cached_property
    def gives_rng(self) -> bool:
        try:
            return bool(self.transform and "rng" in inspect.signature(self.transform).parameters)
        except (TypeError, ValueError):  # A native function has no signature.
            return False

    def of(self, batch: Batch) -> Any:
        if unknown := [name for name in self.as_tuple or () if name not in batch]:
            raise UsageError(f"as_tuple names {unknown[0]!r}, and a batch has {', '.join(batch)}")
        if self.as_tuple is None:
            return {name: self._value(array) for name, array in batch.items()}
        return tuple(self._value(batch[name]) for name in self.as_tuple)

    def _value(self, array: NDArray[Any]) -> Any:
        if not self.has_tensors:
            return array
        if self.pin_memory and isinstance(array.base, self.module.Tensor):
            return array.base
        tensor = self.module.from_dlpack(array)
        return tensor.pin_memory() if self.pin_memory else tensor

    def pinned_array(self, shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
        """Return an array over a tensor of torch's own.

        Its memory cannot come from our pool: only torch knows when a copy to the GPU has ended.
        """
        kind = getattr(self.module, np.dtype(dtype).name)
        return self.module.empty(shape, dtype=kind, pin_memory=True).numpy()

    def transformed(self, image: NDArray[Any], seed: tuple[int, ...]) -> NDArray[Any]:
        assert self.transform
        more = {"rng": np.random.default_rng(seed)} if self.gives_rng else {}
        made = np.asarray(self.transform(image, **more))
        if (made.shape, made.dtype) != (image.shape, image.dtype):
            raise UsageError(
                f"transform must return uint8 of shape {image.shape}, as it is given, but it "
                f"returned {made.dtype} of shape {made.shape}"
            )
        return made
