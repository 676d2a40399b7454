"""Tell a script's training loader from its others, as each is about to be iterated."""

import inspect
import linecache
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple

from feedbench.model.frames import LIBRARY

_FRAMEWORK = re.compile(r"/(torch|paddle|tensorflow|keras|feedbench/measure)/|^<")
_WORDS = re.compile("[A-Z]?[a-z]+")
_TRAINS = {"train", "training", "fit"}
_EVALUATES = set(
    "val valid validate validation eval evaluate evaluation test predict prediction sanity adapt "
    "mean std stats".split()
)
_PERSISTENT = 3  # A loader that starts so often, while no other trains, is the training loader.


class Site(NamedTuple):
    """A line of the user's code."""

    file: str = ""
    line: int = 0

    def __str__(self) -> str:
        relative = os.path.relpath(self.file) if self.file else "an unknown place"
        return f"{self.file if relative.startswith('..') else relative}:{self.line}"

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).partition("#")[0]


def _frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame:
        yield frame
        frame = frame.f_back


def user_site() -> Site:
    """Return the user's innermost line. A script that is installed is a library too."""
    for skipped in (LIBRARY, _FRAMEWORK):
        for frame in _frames():
            if not skipped.search(frame.f_code.co_filename):
                return Site(os.path.abspath(frame.f_code.co_filename), frame.f_lineno)
    return Site()


def is_in_cycle() -> bool:
    """Whether the loader is being started by `itertools.cycle`, which has no frame of its own."""
    frames = (each for each in _frames() if "feedbench/measure/" not in each.f_code.co_filename)
    caller = next(frames, None)
    line = Site(caller.f_code.co_filename, caller.f_lineno).text if caller else ""
    return bool(re.search(r"\bcycle\(", line))


def trains(text: str) -> bool | None:
    words = {word.lower() for word in _WORDS.findall(text)}
    for_training, against = bool(words & _TRAINS), bool(words & _EVALUATES)
    return None if for_training == against else for_training


def has_gradients() -> bool:
    modules = map(sys.modules.get, ("torch", "paddle"))
    return all(each.is_grad_enabled() for each in modules if hasattr(each, "is_grad_enabled"))  # type: ignore[union-attr]


def by_callers() -> bool | None:
    """Return what the innermost telling name on the stack says, as `validate` or `fit` do."""
    verdicts = (
        trains(frame.f_code.co_name) for frame in _frames() if frame.f_globals is not globals()
    )
    return next((each for each in verdicts if each is not None), None)


class Chooser:
    """`wanted` is `--loader`: where a loader is made, or its number in the order of iteration."""

    def __init__(self, wanted: str | None) -> None:
        self._wanted = wanted
        self._starts: Counter[Site] = Counter()
        self.any_shuffles = False

    def why_not(self, made: Site, shuffles: bool, by_fit: bool) -> str | None:
        """Return why this loader is passed over, or `None` if it is the one."""
        used = user_site()
        if "next(iter(" in used.text:
            return "only one batch was taken"
        self._starts[made] += 1
        if wanted := self._wanted:
            is_named = f"{made.file}:{made.line}".endswith(
                os.sep + os.path.normpath(wanted).lstrip(os.sep)
            )
            is_numbered = wanted == str([*self._starts].index(made) + 1)
            return None if is_named or is_numbered else f"--loader is {wanted}"
        if by_fit:
            return None
        if not has_gradients():
            return "gradients were off"
        signs = {trains(used.text), by_callers(), trains(made.text)}
        if self._starts[made] >= _PERSISTENT and False in signs and len(self._starts) == 1:
            return None
        if False in signs:
            return "its names suggest evaluation"
        return None if True in signs or shuffles or not self.any_shuffles else "it does not shuffle"
