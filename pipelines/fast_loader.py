"""The `fast` reader as a public class, which runs in the user's own training process."""

import importlib
import inspect
import os
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from feedbench.datasets.errors import BadFileError, DatasetError, StoreError
from feedbench.datasets.findings import source_findings
from feedbench.datasets.source import Dataset
from feedbench.model.errors import UsageError
from feedbench.model.findings import has_error
from feedbench.model.options import boolean, one_of, whole_number
from feedbench.model.progress import no_progress
from feedbench.model.scenario import validate
from feedbench.pipelines import prepare
from feedbench.pipelines.catalog import WORKLOADS, check_reader
from feedbench.pipelines.readers.fast import READER, decoded_cache
from feedbench.pipelines.readers.fast.loader import Threads
from feedbench.pipelines.task import Task, reads_ahead, workload_of
from feedbench.pipelines.workloads.base import Batch, Draws, Sample, Workload
from feedbench.system import host
from feedbench.system.scratch import Scratch

_CHANNELS_FIRST = {"image": (0, 3, 1, 2), "video": (0, 4, 1, 2, 3)}
_MOST_SIDE = 8192


class FastLoader(Threads):
    """A threaded loader. Iterate it for one epoch of batches, each a dict of NumPy arrays to keep.

    `data` is anything that `--data` takes. Each rank gets its own samples and equally many batches.
    `workers` threads default to this rank's share of the cores. `settings` are those of the `fast`
    reader and of the workload, such as `cache="decoded"` or `dtype="uint8"`. `classes` has the
    class names in order, if the data has any.

    With `framework="torch"` or `"paddle"`, batches hold tensors over the same memory, with their
    channels first. `as_tuple` names the fields to give in place of a dict. `train=False` resizes
    and crops the centre, and does not shuffle. `transform` is given each cropped image as uint8
    RGB, and an `rng` if it has that parameter, and returns one of the same shape and type.
    """

    def __init__(
        self,
        data: str | os.PathLike[str],
        *,
        workload: str = "classify",
        batch_size: int | None = None,
        rank: int = 0,
        world_size: int = 1,
        workers: int | None = None,
        seed: int = 0,
        skip_bad: bool = False,
        field: str | list[str] | None = None,
        data_root: str | os.PathLike[str] | None = None,
        framework: str = "numpy",
        as_tuple: Sequence[str] | None = None,
        train: bool = True,
        size: int | None = None,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        transform: Callable[..., Any] | None = None,
        **settings: Any,
    ) -> None:
        common = {"data": data or "", "workload": workload, "skip_bad": skip_bad, "set": settings}
        counts = {"batch_size": batch_size, "workers": workers, "seed": seed}
        hinted = {"field": field, "data_root": data_root}
        values, own = validate(common | counts | hinted, {}, is_reader=True)
        check_reader("fast", values, own)
        whole_number(0, whole_number(1, 2**20)("world_size", world_size) - 1)("rank", rank)
        one_of("numpy", "torch", "paddle")("framework", framework)
        work = workload_of(
            workload, own | _picture_settings(workload, train, size, mean, std, transform)
        )
        scratch = Scratch()  # For data that must be unpacked.
        weakref.finalize(self, scratch.remove)
        local_ranks = int(os.environ.get("LOCAL_WORLD_SIZE", world_size))
        arguments = own | values
        arguments["batch_size"] = batch_size or WORKLOADS[workload].batch_size
        arguments["workers"] = workers or host.default_workers(local_ranks)
        arguments["default_in_flight"] = READER.in_flight
        try:
            hints = prepare.hints_of(values.get("field"), values.get("data_root"))
            dataset = prepare.open_for(work, os.fspath(data), scratch.path, hints)
            dataset = work.arranged(_checked(dataset, work, skip_bad), no_progress)
            samples = arguments.setdefault("samples", len(dataset))
            is_streamed = reads_ahead(dataset, arguments)
            dataset = prepare.choose(dataset, samples, seed, own.get("order"), is_streamed)
            task = Task.of(dataset, work, rank, world_size, arguments)
            is_cached = settings.get("cache") == "decoded"
            cached = decoded_cache.ensure(dataset, work) if is_cached else None
        except (DatasetError, StoreError) as error:
            raise UsageError(str(error)) from None
        task = replace(task, shard=replace(task.shard, shuffles=train))
        super().__init__(task, own.get("prefetch", 1), cached, own.get("decode", "exact"))
        self.classes = dataset.source.classes
        self._framework = None if framework == "numpy" else importlib.import_module(framework)
        self._as_tuple = [as_tuple] if isinstance(as_tuple, str) else as_tuple
        self._transform, self._gives_rng = transform, _takes_rng(transform)
        self._step, self._resumes = 0, False

    @property
    def sampler(self) -> Self:
        """Lightning and most loops call `loader.sampler.set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Choose the order and augmentation. Call it before each epoch, on every rank."""
        if epoch != self._keys.epoch:
            self._step, self._resumes = 0, False
        super().set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:
        self._step, self._resumes = self._step * self._resumes, False
        for batch in self._batches(self._step):
            self._step += 1
            yield self._shaped(batch)

    def repeat(self) -> Iterator[Any]:
        """Yield epoch after epoch without end, as Keras's `fit` wants with `steps_per_epoch`."""
        while True:
            yield from self
            self.set_epoch(self._keys.epoch + 1)

    def state_dict(self) -> dict[str, int]:
        """Return the `epoch`, and the batches given in it as `step`. Every rank's is the same."""
        shard = self._task.shard
        fixed = "samples", "world_size", "batch_size", "seed"
        place = {"epoch": self._keys.epoch, "step": self._step}
        return place | {name: getattr(shard, name) for name in fixed}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Make the next iteration go on from there. `set_epoch` with another epoch undoes that."""
        for name, own in self.state_dict().items():
            if name not in state:
                raise UsageError(f"the state has no {name!r}, so it is not a FastLoader's")
            if name not in ("epoch", "step") and state[name] != own:
                raise UsageError(
                    f"the state was saved with {name}={state[name]}, and this loader has {own}. "
                    "Its batches would be others; to start an epoch afresh, use set_epoch."
                )
        step = whole_number(0, len(self))("the state's step", int(state["step"]))
        self.set_epoch(int(state["epoch"]))
        self._step, self._resumes = step, True

    def _sample(self, task: Task, epoch: int, sample: int, draws: Draws, out: Any = None) -> Sample:
        loaded = super()._sample(task, epoch, sample, draws, None if self._transform else out)
        if self._transform:
            seed = task.shard.seed, epoch, sample
            more = {"rng": np.random.default_rng(seed)} if self._gives_rng else {}
            given, made = loaded["image"], np.asarray(self._transform(loaded["image"], **more))
            if (made.shape, made.dtype) != (given.shape, given.dtype):
                raise UsageError(
                    f"transform must return uint8 of shape {given.shape}, as it is given, but it "
                    f"returned {made.dtype} of shape {made.shape}"
                )
            loaded["image"] = made
        return loaded

    def _shaped(self, batch: Batch) -> Any:
        if self._framework:
            batch = {
                name: self._framework.from_dlpack(
                    array.transpose(_CHANNELS_FIRST[name]) if name in _CHANNELS_FIRST else array
                )
                for name, array in batch.items()
            }
        if self._as_tuple is None:
            return batch
        if unknown := [name for name in self._as_tuple if name not in batch]:
            raise UsageError(f"as_tuple names {unknown[0]!r}, and a batch has {', '.join(batch)}")
        return tuple(batch[name] for name in self._as_tuple)


def _picture_settings(
    workload: str, train: bool, size: Any, mean: Any, std: Any, transform: Any
) -> dict[str, Any]:
    """Return the checked arguments of an image workload, of those that were given."""
    given = {"train": None if boolean("train", train) else False, "size": size}
    given |= {"mean": mean, "std": std, "transform": transform}
    given = {name: value for name, value in given.items() if value is not None}
    for name, value in given.items():
        if name in ("train", "size") and workload != "classify":
            raise UsageError(f"{name} is for the classify workload")
        if "image" not in WORKLOADS[workload].fields:
            raise UsageError(f"{name} is for the workloads of images")
        if name == "size":
            whole_number(1, _MOST_SIDE)(name, value)
        elif name in ("mean", "std"):
            given[name] = _by_channel(name, value)
        elif name == "transform" and not callable(value):
            raise UsageError(f"transform must be a function of an image, not {value!r}")
    return given


def _by_channel(name: str, value: Any) -> Any:
    try:
        levels = np.broadcast_to(np.asarray(value, float), 3)
    except (TypeError, ValueError):
        levels = np.array(np.nan)
    if not ((levels >= 0) & (levels <= 1)).all() or (name == "std" and not levels.all()):
        raise UsageError(f"{name} must be three numbers on a scale of 0 to 1, not {value!r}")
    return levels


def _takes_rng(transform: Any) -> bool:
    try:
        return "rng" in inspect.signature(transform).parameters
    except (TypeError, ValueError):  # None, or a native function.
        return False


def _checked(dataset: Dataset, workload: Workload, skip_bad: bool) -> Dataset:
    """Return the samples to use, and warn of what a run would report: training has no report."""
    source = dataset.source
    findings = source_findings(source)
    if skip_bad:
        dataset, bad = prepare.check(dataset, workload, skip_bad=True)
        if has_error(bad):
            raise DatasetError(f"no sample can be read; the first is {source.locate(0)}")
        findings += bad
    elif source.damage:
        raise BadFileError(source.damage[0])
    messages = [finding.message for finding in findings if finding.severity != "info"]
    for message in messages:
        warnings.warn(message, stacklevel=3)
    return dataset
