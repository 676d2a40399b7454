"""Choose a script's training loader as it is about to be iterated, and hand it to a `Use`."""

import multiprocessing
import os
import sys
import threading
import time
from collections import Counter
from functools import partial
from types import FunctionType
from typing import Any, Protocol

from feedbench.frameworks import registry, sites
from feedbench.frameworks.adapter import Adapter, Loader
from feedbench.frameworks.events import Call, Listener
from feedbench.frameworks.sites import Site
from feedbench.measure.protocol import Assignment
from feedbench.measure.script import handover
from feedbench.probes.stages import wrapping
from feedbench.system.logs import tolerate

_POLL_S = 0.02
_PERSISTENT = 3  # A loader that starts so often, while no other trains, is the training loader.


class BatchFunction(Loader):
    """One call of the function that `--loader` names."""

    kind = "function"


class Use(Protocol):
    """What to do with the training loader. The last two stand in for the script's own call."""

    is_busy: bool  # It has taken the script over, and iterates the loader itself.

    def expect(self, loader: Loader) -> None: ...
    def iterate(self, loader: Loader, start: Call) -> Any: ...
    def call(self, loader: BatchFunction) -> Any: ...


class Finder(Listener):
    """`--loader` is where a loader is made, its number in order of iteration, or a function."""

    def __init__(self, assignment: Assignment, use: Use) -> None:
        self._note = partial(handover.note, assignment)
        self._use = use
        self._wanted = wanted = assignment.scenario.loader
        self._wants_function = bool(wanted and wanted.replace(".", "_").isidentifier())
        self._chosen: tuple[Site, bool] | None = None
        self._fitted: Loader | None = None
        self._starts: Counter[Site] = Counter()
        self._any_shuffles = False
        if self._wants_function:
            threading.Thread(target=self._await_function, daemon=True).start()

    def patch_failed(self, adapter: Adapter, error: Exception) -> None:
        if not self._wants_function:
            name = f"{adapter.name} {getattr(adapter.module, '__version__', '')}".strip()
            why = f"its internals differ from those that feedbench knows ({error})"
            self._note("unfit", f"{name} cannot be hooked: {why}")

    def loader_made(self, loader: Loader) -> None:
        if not self._wants_function and not self._use.is_busy:
            with tolerate(Exception):
                self._note("made", str(sites.user_site()))
                self._any_shuffles |= bool(loader.describe().shuffles)

    def loader_fitted(self, loader: Loader) -> bool:
        if is_chosen := self._is_chosen(loader, by_fit=True):
            self._fitted = loader
            self._use.expect(loader)
        return is_chosen

    def pass_begun(self, call: Call, loader: Loader) -> Any:
        if self._use.is_busy:
            return call()
        if loader is self._fitted or self._is_chosen(loader):
            return self._use.iterate(loader, call)
        return loader.start()  # Past the probes, which are only for the training loader.

    def _is_chosen(self, loader: Loader, by_fit: bool = False) -> bool:
        """Whether this is the training loader, or one that is made again in its place."""
        in_worker = multiprocessing.current_process().daemon
        if in_worker or self._use.is_busy or self._wants_function or loader.is_peek:
            return False
        shuffles = True
        with tolerate(Exception):  # A subclass may lack any attribute.
            shuffles = by_fit or loader.may_shuffle()
        with tolerate(Exception):
            if self._chosen and (loader.made_at, shuffles) != self._chosen:
                return False
            if not (why := self._why_not(loader.made_at, shuffles, by_fit)):
                self._chosen = loader.made_at, shuffles
                return True
            self._note("passed", f"{loader.made_at} ({why})")
        return False

    def _why_not(self, made: Site, shuffles: bool, by_fit: bool) -> str | None:
        used = sites.user_site()
        if "next(iter(" in used.text:
            return "only one batch was taken"
        self._starts[made] += 1
        if wanted := self._wanted:
            ending = os.sep + os.path.normpath(wanted).lstrip(os.sep)
            is_named = f"{made.file}:{made.line}".endswith(ending)
            is_numbered = wanted == str([*self._starts].index(made) + 1)
            return None if is_named or is_numbered else f"--loader is {wanted}"
        if by_fit:
            return None
        if not registry.has_gradients():
            return "gradients were off"
        signs = {sites.trains(used.text), sites.by_callers(), sites.trains(made.text)}
        if False in signs:
            is_the_only_one = self._starts[made] >= _PERSISTENT and len(self._starts) == 1
            return None if is_the_only_one else "its names suggest evaluation"
        if True in signs or shuffles or not self._any_shuffles:
            return None
        return "it does not shuffle"

    def _await_function(self) -> None:
        """Wrap the function that `--loader` names, once the script has defined or imported it."""
        first, *rest = str(self._wanted).split(".")
        while True:
            time.sleep(_POLL_S)
            holder = getattr(sys.modules.get("__main__"), "__dict__", {}).get(first)
            holder = holder or (sys.modules.get(first) if rest else None)
            for name in rest:
                holder = getattr(holder, name, None)
            if type(function := getattr(holder, "__func__", holder)) is FunctionType:
                break
        site = Site(function.__code__.co_filename, function.__code__.co_firstlineno)
        self._note("made", str(site))

        def call_or_use(original: FunctionType, args: Any, kwargs: Any) -> Any:
            loader = BatchFunction(partial(original, *args, **kwargs), lambda call: call())
            loader.made_at = site
            words = " ".join(each for each in (*args, *kwargs.values()) if type(each) is str)
            evaluates = sites.by_callers() is False or sites.trains(words) is False
            if (
                evaluates
                or not registry.has_gradients()
                or multiprocessing.current_process().daemon
            ):
                return loader.start()
            return self._use.call(loader)

        wrapping.wrap(function, call_or_use)
