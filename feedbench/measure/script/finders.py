"""Notice each loader of a script as it is made, and as it is about to be iterated."""

import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial, wraps
from types import FunctionType
from typing import Any, NamedTuple, Protocol

from feedbench.measure.protocol import Assignment, Chosen
from feedbench.measure.rank import declared
from feedbench.measure.script import choice, handover
from feedbench.measure.script.choice import Chooser, Site
from feedbench.measure.stages import wrapping
from feedbench.system.logs import tolerate

MODULES = ("torch", "paddle", "tensorflow", "keras", "tf_keras")
_PEEK = 32  # A tf.data `take` of so few batches is a look at them.
_POLL_S = 0.02
_MADE = "_feedbench_made_at"


class Found(NamedTuple):
    """A loader, and the way to start a pass over it."""

    kind: str
    where: Site
    loader: Any
    start: Callable[[], Any]

    def describe(self) -> Chosen:
        is_data_loader = self.kind.endswith("DataLoader")
        size = declared.of_data_loader(self.loader).batch_size if is_data_loader else None
        return Chosen(self.kind, str(self.where), size, os.getpid())


class Use(Protocol):
    """What to do with the training loader. The last two stand in for the script's own call."""

    is_busy: bool  # It has taken the script over, and iterates the loader itself.

    def expect(self, found: Found) -> None: ...
    def iterate(self, found: Found) -> Any: ...
    def call(self, found: Found) -> Any: ...


class Finders:
    def __init__(self, assignment: Assignment, use: Use) -> None:
        self._note = partial(handover.note, assignment)
        self._use = use
        wanted = assignment.scenario.loader
        self._function = wanted if wanted and wanted.replace(".", "_").isidentifier() else None
        self._chooser = Chooser(wanted)
        self._hooked: set[str] = set()
        self._made_for: dict[int, Site] = {}  # By a dataset's id, for a trainer that rebuilds.
        self._chosen: tuple[Site, bool] | None = None
        if self._function:
            threading.Thread(target=self._await_function, daemon=True).start()

    def hook_imported(self) -> None:
        hooks = (
            self._hook_torch,
            self._hook_paddle,
            self._hook_tf,
            self._hook_keras,
            self._hook_keras,
        )
        for name, hook in zip(MODULES, hooks, strict=True):
            module: Any = sys.modules.get(name)
            if hasattr(module, "__version__") and name not in self._hooked and not self._function:
                self._hooked.add(name)
                try:
                    hook(module)
                except Exception as error:
                    why = f"its internals differ from those that feedbench knows ({error})"
                    self._note("unfit", f"{name} {module.__version__} cannot be hooked: {why}")

    def _offer(self, found: Found, shuffles: bool, by_fit: bool = False) -> bool:
        """Whether this is the training loader, or one that is made again in its place."""
        if multiprocessing.current_process().daemon or self._use.is_busy:
            return False
        with tolerate(Exception):
            if self._chosen and (found.where, shuffles) != self._chosen:
                return False
            why = self._chooser.why_not(found.where, shuffles, by_fit)
            if not why:
                self._chosen = found.where, shuffles
                return True
            self._note("passed", f"{found.where} ({why})")
        return False

    def _hook_torch(self, torch: Any) -> None:
        self._hook_data_loader(torch.utils.data.DataLoader, "torch.DataLoader")

    def _hook_data_loader(self, kind: Any, name: str) -> None:
        init, start = kind.__init__, kind.__iter__

        @wraps(init)
        def init_and_note(loader: Any, *args: Any, **kwargs: Any) -> None:
            init(loader, *args, **kwargs)
            with tolerate(Exception):
                site = choice.user_site()
                first = self._made_for.setdefault(id(loader.dataset), site)
                vars(loader)[_MADE] = tuple(site if "Loader" in site.text else first)
                self._chooser.any_shuffles |= bool(declared.of_data_loader(loader).shuffles)
                self._note("made", str(site))

        @wraps(start)
        def start_or_use(loader: Any) -> Any:
            found = Found(name, _made_at(loader), loader, partial(start, loader))
            shuffles = True
            with tolerate(Exception):
                shuffles = declared.of_data_loader(loader).shuffles is not False
            return self._use.iterate(found) if self._offer(found, shuffles) else start(loader)

        kind.__init__, kind.__iter__ = init_and_note, start_or_use

    def _hook_paddle(self, paddle: Any) -> None:
        self._hook_data_loader(paddle.io.DataLoader, "paddle.DataLoader")
        batch = paddle.batch

        @wraps(batch)
        def batch_and_note(*args: Any, **kwargs: Any) -> Callable[[], Iterator[Any]]:
            reader, site = batch(*args, **kwargs), choice.user_site()
            found = Found("paddle.reader", site, reader, reader)
            self._note("made", str(site))
            return lambda: self._use.iterate(found) if self._offer(found, True) else reader()

        paddle.batch = batch_and_note

    def _hook_tf(self, tf: Any) -> None:
        kind = tf.data.Dataset
        init, start = kind.__init__, kind.__iter__

        @wraps(init)
        def init_and_note(dataset: Any, *args: Any, **kwargs: Any) -> None:
            init(dataset, *args, **kwargs)
            with tolerate(Exception):
                vars(dataset)[_MADE] = tuple(site := choice.user_site())
                self._chooser.any_shuffles |= "Shuffle" in type(dataset).__name__
                self._note("made", str(site))

        @wraps(start)
        def start_or_use(dataset: Any) -> Any:
            found = Found("tf.data.Dataset", _made_at(dataset), dataset, partial(start, dataset))
            is_chosen = False
            with tolerate(Exception):
                is_peek = "Take" in type(dataset).__name__ and 0 <= int(dataset._count) <= _PEEK
                if tf.executing_eagerly() and not is_peek:
                    is_chosen = self._offer(
                        found, bool(declared.of_source(dataset).get("shuffles"))
                    )
            return self._use.iterate(found) if is_chosen else start(dataset)

        self._start_dataset = start
        kind.__init__, kind.__iter__ = init_and_note, start_or_use

    def _hook_keras(self, keras: Any) -> None:
        fit = keras.Model.fit

        @wraps(fit)
        def fit_or_use(model: Any, x: Any = None, *args: Any, **kwargs: Any) -> Any:
            tf = sys.modules.get("tensorflow")
            if tf and isinstance(x, tf.data.Dataset):
                found = Found("tf.data.Dataset", _made_at(x), x, partial(self._start_dataset, x))
                if self._offer(found, True, by_fit=True):
                    self._use.expect(found)
                    x = _through_python(tf, x, partial(self._use.iterate, found))
            return fit(model, x, *args, **kwargs)

        keras.Model.fit = fit_or_use

    def _await_function(self) -> None:
        """Wrap the function that `--loader` names, once the script has defined or imported it."""
        first, *rest = str(self._function).split(".")
        while True:
            time.sleep(_POLL_S)
            holder = getattr(sys.modules.get("__main__"), "__dict__", {}).get(first)
            holder = holder or (sys.modules.get(first) if rest else None)
            for name in rest:
                holder = getattr(holder, name, None)
            if type(function := getattr(holder, "__func__", holder)) is FunctionType:
                break
        code = function.__code__
        site = Site(code.co_filename, code.co_firstlineno)
        self._note("made", str(site))

        def call_or_use(original: FunctionType, args: Any, kwargs: Any) -> Any:
            call = partial(original, *args, **kwargs)
            words = " ".join(each for each in (*args, *kwargs.values()) if type(each) is str)
            is_other = choice.by_callers() is False or choice.trains(words) is False
            if is_other or not choice.has_gradients() or multiprocessing.current_process().daemon:
                return call()
            return self._use.call(Found("function", site, original, call))

        wrapping.wrap(function, call_or_use)


def _made_at(loader: Any) -> Site:
    return Site(*vars(loader).get(_MADE, ()))


def _through_python(tf: Any, dataset: Any, iterate: Callable[[], Any]) -> Any:
    """Return the same batches by way of Python, since `fit` takes them inside its graph."""
    passed = tf.data.Dataset.from_generator(iterate, output_signature=dataset.element_spec)
    if (length := int(dataset.cardinality())) != tf.data.UNKNOWN_CARDINALITY:
        passed = passed.apply(tf.data.experimental.assert_cardinality(length))
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False  # It would hide each wait from us.
    options.autotune.enabled = False
    return passed.with_options(options)
