"""Have every call of a function go through a wrapper, whoever holds a reference to it.

A transform may be held by a list, a closure or a bound method, so replacing a name would miss it.
The function's own code is replaced instead. It keeps its identity, so it still pickles.
"""

from collections.abc import Callable
from functools import cache, partial
from types import CodeType, FunctionType
from typing import Any

Wrapper = Callable[[FunctionType, tuple[Any, ...], dict[str, Any]], Any]

_PLACEHOLDER = "the wrapper"
_IS_ORIGINAL = "_feedbench_original"


@cache
def _forwarding_code(free_variables: int) -> CodeType:
    """Return code that calls a constant, with as many free variables as the code it replaces."""
    names = "".join(f"v{number}, " for number in range(free_variables))
    source = (
        f"def outer({names}):\n"
        "    def forward(*args, **kwargs):\n"
        f"        if False: ({names})\n"
        f"        wrapper = {_PLACEHOLDER!r}\n"
        "        return wrapper(args, kwargs)\n"
        "    return forward\n"
    )
    exec(compile(source, __file__, "exec"), made := dict[str, Any]())
    return made["outer"](*range(free_variables)).__code__


def is_wrapped(function: FunctionType) -> bool:
    """Whether it is a wrapped function, or the original that one calls."""
    return function.__code__.co_filename == __file__ or _IS_ORIGINAL in function.__dict__


def wrap(function: FunctionType, wrapper: Wrapper) -> None:
    """From now on a call is `wrapper(original, args, kwargs)`."""
    code = function.__code__
    original = FunctionType(
        code, function.__globals__, function.__name__, function.__defaults__, function.__closure__
    )
    original.__kwdefaults__ = function.__kwdefaults__
    original.__dict__.update(function.__dict__, **{_IS_ORIGINAL: True})
    call = partial(wrapper, original)
    forward = _forwarding_code(len(code.co_freevars))
    constants = tuple(call if each == _PLACEHOLDER else each for each in forward.co_consts)
    function.__dict__["__wrapped__"] = original  # For `inspect.signature`.
    function.__code__ = forward.replace(co_consts=constants, co_freevars=code.co_freevars)


def unwrap(function: FunctionType, original: FunctionType) -> None:
    function.__code__ = original.__code__
