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
from feedbench.pipelines.readers.fast.loader import Threads
from feedbench.pipelines.task import Task
from feedbench.pipelines.workloads.base import Batch, Draws, Sample
from feedbench.pipelines.workloads.pictures import PictureWorkload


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
        torch = self.module
        return torch.empty(
            shape, dtype=getattr(torch, np.dtype(dtype).name), pin_memory=True
        ).numpy()


class FormingThreads(Threads):
    """The `fast` reader's threads, which also do the work of a `form`."""

    def __init__(self, form: Form, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.form = form

    def _allocate(self, workload: PictureWorkload, count: int) -> Batch:
        empty = self.form.pinned_array if self.form.pin_memory else self._buffers.empty
        return workload.allocate(count, empty, channels_first=self.form.has_tensors)

    def _write(self, workload: PictureWorkload, batch: Batch, row: int, sample: Sample) -> None:
        workload.write(batch, row, sample, channels_first=self.form.has_tensors)

    def _can_decode_into(self, workload: PictureWorkload) -> bool:
        is_as_decoded = not self.form.has_tensors and not self.form.transform
        return is_as_decoded and super()._can_decode_into(workload)

    def _finished(self, batch: Batch) -> Batch:
        if self.form.has_tensors and "video" in batch:
            frames = batch["video"].transpose(0, 4, 1, 2, 3)
            batch["video"] = self._buffers.empty(frames.shape, frames.dtype)
            batch["video"][...] = frames
        return batch

    def _sample(self, task: Task, epoch: int, sample: int, draws: Draws, out: Any = None) -> Sample:
        loaded = super()._sample(task, epoch, sample, draws, out)
        if transform := self.form.transform:
            seed = task.shard.seed, epoch, sample
            more = {"rng": np.random.default_rng(seed)} if self.form.gives_rng else {}
            given, made = loaded["image"], np.asarray(transform(loaded["image"], **more))
            if (made.shape, made.dtype) != (given.shape, given.dtype):
                raise UsageError(
                    f"transform must return uint8 of shape {given.shape}, as it is given, but it "
                    f"returned {made.dtype} of shape {made.shape}"
                )
            loaded["image"] = made
        return loaded
