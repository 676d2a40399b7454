"""Change the arguments of a loader that is already built, as it starts. Runs in a trial's rank."""

import json
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Mapping
from functools import partial, reduce, wraps
from pathlib import Path
from typing import Any

from feedbench.measure.protocol import Assignment
from feedbench.measure.rank import declared
from feedbench.measure.script.choice import user_site
from feedbench.model.built import MOST_WORKERS, TF_DATA, Built
from feedbench.system.logs import tolerate

_MADE = "_feedbench_built_at"
_WORKER_MODULES = "torch.utils.data._utils.worker", "paddle.io.dataloader.worker"
_TF_OPTIONS = (
    "threading.private_threadpool_size",
    "threading.max_intra_op_parallelism",
    "autotune.cpu_budget",
    "autotune.ram_budget",
    "deterministic",
)


class Overrides:
    """Hooks the frameworks' classes, so that a loader is found inside any wrapper."""

    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._values = assignment.scenario.overrides or {}
        self._thread = os.getpid(), threading.get_ident()
        self._hooked: set[str] = set()
        self._is_noted = assignment.rank > 0

    def hook_imported(self) -> None:
        for module, name, change in (
            ("torch.utils.data", "DataLoader", partial(self._data_loader, "torch.DataLoader")),
            ("paddle.io", "DataLoader", partial(self._data_loader, "paddle.DataLoader")),
            ("tensorflow", "data.Dataset", self._dataset),
        ):
            if self._assignment.scenario.is_trial and module not in self._hooked:
                with tolerate(KeyError, AttributeError):
                    self._hook(reduce(getattr, name.split("."), sys.modules[module]), change)
                    self._hooked.add(module)

    def _hook(self, kind: Any, change: Callable[[Any, Callable[[Any], Any]], Any]) -> None:
        init, start = kind.__init__, kind.__iter__

        @wraps(init)
        def init_and_note(loader: Any, *args: Any, **kwargs: Any) -> None:
            init(loader, *args, **kwargs)
            vars(loader)[_MADE] = str(user_site())

        @wraps(start)
        def change_and_start(loader: Any) -> Any:
            # One that a worker or a generator's thread iterates is only a part of the loader.
            is_inner = (os.getpid(), threading.get_ident()) != self._thread
            return start(loader) if is_inner else change(loader, start)

        kind.__init__, kind.__iter__ = init_and_note, change_and_start

    def _data_loader(self, kind: str, loader: Any, start: Callable[[Any], Any]) -> Any:
        own = declared.of_data_loader(loader)
        settings = {
            "num_workers": own.workers,
            "prefetch_factor": loader.prefetch_factor,
            "persistent_workers": own.persistent,
        }
        if hasattr(loader, "multiprocessing_context"):
            settings["multiprocessing_context"] = _start_method(loader.multiprocessing_context)
        has_set_epoch = any(hasattr(each, "set_epoch") for each in declared.subsets(loader.dataset))
        facts = own.is_stream, has_set_epoch, "cv2" in sys.modules
        self._note(loader, Built(kind, "", settings, _length(loader), *facts))
        set_arguments(loader, self._values)
        if not own.is_stream:
            return start(loader)
        init = loader.worker_init_fn
        loader.worker_init_fn = partial(_watch_for_split, self._assignment.scratch, init)
        try:
            return start(loader)
        finally:
            loader.worker_init_fn = init

    def _dataset(self, dataset: Any, start: Callable[[Any], Any]) -> Any:
        tf = sys.modules["tensorflow"]
        if not tf.executing_eagerly():
            return start(dataset)
        own, options = dataset.options(), tf.data.Options()
        settings = {name: reduce(getattr, name.split("."), own) for name in _TF_OPTIONS}
        self._note(dataset, Built(TF_DATA, "", settings))
        if not (names := self._values.keys() & settings.keys()):
            return start(dataset)
        for name in names:
            *path, last = name.split(".")
            setattr(reduce(getattr, path, options), last, self._values[name])
        return start(dataset.with_options(options))

    def _note(self, loader: Any, built: Built) -> None:
        if not self._is_noted:
            self._is_noted = True
            built = built._replace(where=vars(loader).get(_MADE, ""))
            Path(self._assignment.scratch, "built").write_text(json.dumps(built))


def read(scratch: str) -> Built:
    with tolerate(OSError, ValueError):
        built = Built(*json.loads(Path(scratch, "built").read_text()))
        return built._replace(splits_stream=Path(scratch, "splits").exists())
    return Built()


def set_arguments(loader: Any, values: Mapping[str, Any]) -> None:
    """Leave a torch or Paddle DataLoader as it would be, had it been built with these."""
    is_paddle = hasattr(loader, "_persistent_workers")
    workers = values.get("num_workers", loader.num_workers)
    workers = min(workers, values.get(MOST_WORKERS, workers))
    if is_paddle and bool(workers) != bool(loader.num_workers):
        loader.use_shared_memory = bool(workers)  # Its default, which it drops with no workers.
    loader.num_workers = workers
    if not workers:
        loader.timeout = 0
        return
    # torch sets its default only if there are workers.
    loader.prefetch_factor = values.get("prefetch_factor", loader.prefetch_factor or 2)
    if "persistent_workers" in values:  # torch refuses to set it.
        vars(loader)["_" * is_paddle + "persistent_workers"] = values["persistent_workers"]
    if "multiprocessing_context" in values:
        loader.multiprocessing_context = values["multiprocessing_context"]


def _start_method(context: Any) -> str:
    chosen = (context or multiprocessing).get_start_method(allow_none=True)
    return chosen or multiprocessing.get_all_start_methods()[0]


def _length(loader: Any) -> int | None:
    with tolerate(Exception):  # Any __len__ may refuse.
        return len(loader)
    return None


class _WatchedInfo:
    """Stands in for `get_worker_info()`. A stream cannot split itself without `num_workers`."""

    def __init__(self, info: Any, mark: Path) -> None:
        self._info, self._mark = info, mark

    def __getattr__(self, name: str) -> Any:
        if name == "num_workers":
            self._mark.touch()
            self.num_workers = self._info.num_workers  # So that it is marked only once.
        return getattr(self._info, name)


def _watch_for_split(scratch: str, init: Callable[[int], None] | None, worker: int) -> None:
    for name in _WORKER_MODULES:
        module: Any = sys.modules.get(name)
        if info := getattr(module, "_worker_info", None):
            module._worker_info = _WatchedInfo(info, Path(scratch, "splits"))
    if init:
        init(worker)
