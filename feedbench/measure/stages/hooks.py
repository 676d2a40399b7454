"""Make a task of each call in which a framework runs a loader's code, in any thread or worker."""

import concurrent.futures.thread
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from multiprocessing.reduction import ForkingPickler
from typing import Any

from feedbench.measure.stages import discovery, timer
from feedbench.measure.stages.discovery import run_task
from feedbench.model.nests import fields
from feedbench.model.tasks import COPY, HAND_OVER, PINNING, Place
from feedbench.system.logs import tolerate

_hooked: set[str] = set()
_scratch = ""
_dataset: int | None = None  # The id of the one to time in this process, if there may be others.


def start(scratch: str) -> None:
    """Time this process. Call it again after importing a framework."""
    global _scratch
    _scratch = scratch
    timer.start(scratch)
    for module, hook in _HOOKS.items():
        if module in sys.modules and module not in _hooked:
            _hooked.add(module)
            with tolerate(AttributeError):  # Its time then shows as waiting, and as "other".
                hook(sys.modules[module])


@contextmanager
def timing_workers(loader: Any) -> Iterator[None]:
    """Time the DataLoader that starts in this block, and no other."""
    global _dataset
    _dataset, own = id(loader.dataset), loader.worker_init_fn
    loader.worker_init_fn = partial(_start_worker, _scratch, own)
    try:
        yield
    finally:
        loader.worker_init_fn = own


def _start_worker(scratch: str, own: Callable[[int], None] | None, worker: int) -> None:
    global _dataset
    _dataset = None
    start(scratch)
    _replace(ForkingPickler, "dumps", lambda dumps: staticmethod(_timed(HAND_OVER, dumps)))
    _replace(ForkingPickler, "loads", lambda loads: staticmethod(loads.__wrapped__))  # Of indices.
    if own:
        own(worker)


def _replace(holder: Any, name: str, make: Callable[[Any], Any]) -> None:
    setattr(holder, name, make(getattr(holder, name)))


def _timed(stage: Place, call: Callable[..., Any]) -> Callable[..., Any]:
    """Return `call` as a task of one stage."""

    @wraps(call)
    def timed(*args: Any, **kwargs: Any) -> Any:
        task = timer.running()
        if not timer.log or (task and task.is_in(stage)):
            return call(*args, **kwargs)
        with timer.Timer(f"{stage.name} by {call.__name__}", stage):
            return call(*args, **kwargs)

    return timed


def _hook_fetchers(module: Any) -> None:
    def timing(fetch: Callable[..., Any]) -> Callable[..., Any]:
        def timed_fetch(fetcher: Any, indices: Any, *args: Any, **kwargs: Any) -> Any:
            call = partial(fetch, fetcher, indices, *args, **kwargs)
            if _dataset not in (None, id(fetcher.dataset)):
                return call()
            if not isinstance(fetcher.collate_fn, _Collate) and fetcher.collate_fn:
                fetcher.collate_fn = _Collate(fetcher.collate_fn)
            batches = getattr(fetcher, "auto_collation", getattr(fetcher, "auto_collate_batch", 0))
            return run_task("fetch", call, lambda _: fetcher.collate_fn.length if batches else 0)

        return timed_fetch

    for kind in (module._MapDatasetFetcher, module._IterableDatasetFetcher):
        _replace(kind, "fetch", timing)


class _Collate:
    """A collate function as a stage. It also sees how many samples a stream's batch has."""

    def __init__(self, collate: Callable[[Any], Any]) -> None:
        self._collate, self.length = collate, 0
        code = getattr(getattr(collate, "func", collate), "__code__", None)
        own = code and discovery.is_own(code) and code.co_name != "<lambda>"
        self._stage = discovery.place_of(code) if code and own else Place("collate", kind="dataset")

    def __call__(self, samples: Any) -> Any:
        self.length = len(samples) if isinstance(samples, list) else 0
        return timer.as_stage(self._stage, self._collate, samples)


def _hook_pickler(module: Any) -> None:
    _replace(module.ForkingPickler, "loads", lambda loads: staticmethod(_timed(HAND_OVER, loads)))


def _hook_pinning(module: Any) -> None:
    _replace(module, "pin_memory", partial(_timed, PINNING))


def _hook_opencv(cv2: Any) -> None:
    for name, stage in (("imread", "read and decode"), ("imdecode", "decode")):
        _replace(cv2, name, partial(partial, timer.as_stage, Place(stage, kind="io")))


def _hook_thread_pools(module: Any) -> None:
    def timing(run: Callable[..., Any]) -> Callable[..., Any]:
        return lambda item, *args: run_task("thread pool", partial(run, item, *args))

    _replace(module._WorkItem, "run", timing)


def _hook_tf_callbacks(module: Any) -> None:
    def timing(call: Callable[..., Any]) -> Callable[..., Any]:
        return lambda registry, token, *args: run_task(token, partial(call, registry, token, *args))

    _replace(module.FuncRegistry, "__call__", timing)


_HOOKS: dict[str, Callable[[Any], None]] = {
    "torch.utils.data._utils.fetch": _hook_fetchers,
    "paddle.io.dataloader.fetcher": _hook_fetchers,
    "multiprocessing.reduction": _hook_pickler,
    "torch.utils.data._utils.pin_memory": _hook_pinning,
    "cv2": _hook_opencv,
    concurrent.futures.thread.__name__: _hook_thread_pools,
    "tensorflow.python.ops.script_ops": _hook_tf_callbacks,
}


def hook_paddle_readers(scratch: str) -> None:
    """Time the readers and mappers that Paddle runs in other threads and processes.

    Unlike the other hooks, it must come before the loader is built.
    """

    def timed(reader: Callable[[], Any], track: str) -> Callable[[], Iterator[Any]]:
        def read() -> Iterator[Any]:
            timer.start(scratch)
            samples, end = iter(reader()), object()
            while (sample := run_task(track, partial(next, samples, end))) is not end:
                yield sample

        return read

    module = sys.modules.get("paddle.reader")
    if not module or module.__name__ in _hooked:
        return
    _hooked.add(module.__name__)
    buffered, xmap, many = module.buffered, module.xmap_readers, module.multiprocess_reader
    replacements = {
        "buffered": lambda reader, *args, **named: buffered(
            timed(reader, "buffered"), *args, **named
        ),
        "xmap_readers": lambda mapper, reader, *args, **named: xmap(
            lambda sample: run_task("mapper", partial(mapper, sample)),
            timed(reader, "mapped"),
            *args,
            **named,
        ),
        "multiprocess_reader": lambda readers, *args, **named: many(
            [timed(each, "reader") for each in readers], *args, **named
        ),
    }
    for holder in (module, module.decorator):
        vars(holder).update(replacements)


def time_copies(batch: Any) -> None:
    """Time `to` and `cuda` on this batch's torch tensors. The model's own are left alone."""

    for _, value in fields(batch):
        if hasattr(value, "is_pinned") and value.device.type == "cpu":
            view = value.detach()  # Its own method would make a cycle, and keep the batch alive.
            value.to, value.cuda = _timed(COPY, view.to), _timed(COPY, view.cuda)
