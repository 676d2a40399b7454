"""Stop a script at its training loader, and be a rank that measures that loader.

The script's own frames stay on the stack until the process is killed, so none of its `finally`
blocks or exit handlers ever runs.
"""

import inspect
import linecache
import os
import re
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from feedbench.frameworks.adapter import Loader
from feedbench.frameworks.events import Call
from feedbench.measure.protocol import Assignment
from feedbench.measure.script import handover
from feedbench.measure.script.finder import BatchFunction
from feedbench.measure.script.unseen import UnseenTraining
from feedbench.model.errors import UsageError, flag
from feedbench.model.frames import LIBRARY
from feedbench.system.logs import tolerate

_SET_EPOCH = re.compile(r"^[^#]*set_(sampler_)?epoch")


class Takeover:
    def __init__(self, assignment: Assignment, unseen: UnseenTraining) -> None:
        self._assignment = assignment
        self._unseen = unseen
        self.is_busy = False

    def iterate(self, loader: Loader, start: Call | None = None) -> NoReturn:
        from feedbench.measure.rank.main import Rank  # Not in every Python that the command starts.

        self.is_busy = True
        self._unseen.pause()
        if supervisor := handover.claim(self._assignment, loader):
            Rank(supervisor, self._assignment).run(lambda: self._as_function(loader))
        while True:
            threading.Event().wait()

    expect = iterate

    def call(self, loader: BatchFunction) -> Any:
        return loader.start() if self.is_busy else self.iterate(loader)

    def _as_function(self, loader: Loader) -> Callable[..., Any]:
        """Return a loader's function, with a parameter for each setting that can be changed."""
        scenario = self._assignment.scenario
        started = 1
        with tolerate(ValueError):
            started = int(os.environ.get("WORLD_SIZE", 1))
        if started != scenario.world_size:
            raise UsageError(
                f"the command starts {started} processes, but feedbench starts the ranks itself. "
                f"Give the command of one process, as `python train.py`, with --gpus {started}."
            )
        settings = loader.options()
        for name in self._assignment.explicit.keys() - settings.keys():
            raise UsageError(
                f"{flag(name)} cannot be applied to the {loader.kind} at {loader.made_at}. "
                "Set it with the script's own flags."
            )

        if not _sets_epoch():  # A function that takes `epoch` has nothing called for it.
            settings["epoch"] = 0

        def build(epoch: int = 0, **given: int) -> Any:
            for name, value in given.items():
                loader.set_option(name, value)
            return _calls(loader.start) if isinstance(loader, BatchFunction) else loader.target

        build.__dict__["__signature__"] = inspect.Signature(
            [
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=value)
                for name, value in settings.items()
            ]
        )
        return build


def _sets_epoch() -> bool:
    """Whether the script's code, or a trainer's on the stack, may call a sampler's `set_epoch`."""
    modules = [*sys.modules.values()]
    files = {inspect.getattr_static(each, "__file__", None) for each in modules}
    own = {each for each in files if type(each) is str and not LIBRARY.search(each)}
    calling = {each.filename for each in traceback.extract_stack()}
    return any(
        _SET_EPOCH.search(line)
        for file in own | calling
        if file.endswith(".py") and "/lent/feedbench/" not in file
        for line in linecache.getlines(file)
    )


def _calls(call: Call) -> Iterator[Any]:
    while True:
        yield call()
