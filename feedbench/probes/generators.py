"""Find the random generators that a loader can draw from, and read or set their states."""

import gc
import random
import sys
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from types import CodeType, FunctionType, GeneratorType, ModuleType
from typing import Any

from feedbench.frameworks import registry
from feedbench.model.frames import LIBRARY
from feedbench.model.nests import SCALARS
from feedbench.system.logs import tolerate

# The search is short, since touching an object copies its page in a forked worker.
_MOST_OBJECTS = 600
_LARGEST_CONTAINER = 64
_DEAD_ENDS = (*SCALARS, ModuleType, type, CodeType)


class Generators:
    """The global generators, and those that `search` has found."""

    def __init__(self) -> None:
        self._found: dict[str, Any] = {}

    def search(self, *sources: Any) -> None:
        known = {id(each) for each in (*_globals().values(), *self._found.values())}
        for owner, value in _reachable(sources):
            if id(value) not in known and _reader(value):
                known.add(id(value))
                name = f"a {_kind(value)} in {owner}"
                same = sum(each.startswith(name) for each in self._found)
                self._found[f"{name} ({same + 1})" if same else name] = value

    def by_name(self) -> dict[str, Any]:
        return _globals() | self._found

    def states(self) -> dict[str, int]:
        """Return a hash of each one's state, by a name that is the same in every process."""
        states = {}
        for name, generator in self.by_name().items():
            with tolerate(Exception):  # Such as SystemRandom, which has no state.
                if read := _reader(generator):
                    states[name] = zlib.crc32(read(generator))
        return states


def _globals() -> dict[str, Any]:
    found = {"Python's `random`": random.random.__self__}  # type: ignore[attr-defined]
    with tolerate(AttributeError):  # It is still being imported.
        if numpy := sys.modules.get("numpy.random"):
            found["`numpy.random`"] = numpy.mtrand._rand
        for framework in registry.imported():
            found |= framework.generators()
    return found


def seed(generator: Any, value: int) -> None:
    if hasattr(generator, "manual_seed"):
        generator.manual_seed(value)
    elif hasattr(generator, "seed"):
        generator.seed(value)
    else:
        generator.bit_generator.state = type(generator.bit_generator)(value).state


def rewinder() -> Callable[[], None]:
    """Return a function that puts the global generators back as they are now."""
    restores = [
        partial(each.setstate, each.getstate())
        if isinstance(each, random.Random)
        else partial(each.set_state, each.get_state())
        for each in _globals().values()
    ]

    def rewind() -> None:
        for restore in restores:
            restore()

    return rewind


def _kind(value: Any) -> str:
    return f"{type(value).__module__.partition('.')[0]} {type(value).__name__}"


def _reader(value: Any) -> Callable[[Any], bytes] | None:
    if issubclass(type(value), random.Random):
        return lambda generator: repr(generator.getstate()).encode()
    if hasattr(type(value), "manual_seed") and hasattr(type(value), "get_state"):
        return lambda generator: generator.get_state().numpy().tobytes()
    return {
        "numpy RandomState": lambda each: _state_bytes(each.get_state(legacy=False)),
        "numpy Generator": lambda each: _state_bytes(each.bit_generator.state),
    }.get(_kind(value))


def _state_bytes(state: Any) -> bytes:
    if isinstance(state, dict):
        return b"".join(map(_state_bytes, state.values()))
    return state.tobytes() if hasattr(state, "tobytes") else repr(state).encode()


def _reachable(sources: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    """Yield the objects near the sources, each with the user's class or function that holds it."""
    queue, seen = deque(("the loader", each) for each in sources), set[int]()
    while queue and len(seen) < _MOST_OBJECTS:
        owner, value = queue.popleft()
        if id(value) in seen:
            continue
        seen.add(id(value))
        yield owner, value
        if not _reader(value):
            owner, held = _held_by(owner, value)
            queue += ((owner, each) for each in held if not issubclass(type(each), _DEAD_ENDS))


def _held_by(owner: str, value: Any) -> tuple[str, list[Any]]:
    kind = type(value)
    if kind is FunctionType:
        named = [] if _is_library(value) else value.__code__.co_names
        used = [value.__globals__[name] for name in named if name in value.__globals__]
        return owner, [*used, *(value.__closure__ or ()), *(value.__defaults__ or ())]
    if kind in (list, tuple, dict, set, deque) and len(value) > _LARGEST_CONTAINER:
        return owner, []
    held = gc.get_referents(value)[: 4 * _LARGEST_CONTAINER]
    if kind is GeneratorType:
        is_own = not LIBRARY.search(value.gi_code.co_filename)
        return f"{value.__qualname__}()" if is_own else owner, held
    attributes = [each for base in kind.__mro__ for each in vars(base).values()]
    methods = [each for each in attributes if type(each) is FunctionType and not _is_library(each)]
    of_class = [each for each in attributes if _reader(each)] if methods else []
    return kind.__name__ if methods else owner, [*held, *methods, *of_class]


def _is_library(function: FunctionType) -> bool:
    return bool(LIBRARY.search(function.__code__.co_filename))
