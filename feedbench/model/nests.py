"""Walk a batch, however its dicts, lists, tuples and dataclasses are nested. Runs in a rank."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

MAX_DEPTH = 32
SCALARS = (str, bytes, int, float, type(None))
_NOT_NUMBERS = ("object", "string", "<U", "|S", "datetime", "timedelta")


def children(value: Any) -> list[tuple[Any, Any]] | None:
    """Return a container's items with their keys (`None` in a plain list), or `None` for a leaf."""
    if isinstance(value, (dict, Mapping)):
        return list(value.items())
    if isinstance(value, list | tuple):
        names = getattr(value, "_fields", [None] * len(value))
        return list(zip(names, value, strict=True))
    if dataclasses.is_dataclass(value):
        return [(each.name, getattr(value, each.name)) for each in dataclasses.fields(value)]
    return None


def fields(value: Any, name: Any = None, depth: int = 0) -> Iterator[tuple[Any, Any]]:
    """Yield each leaf with its key. A list under a key, or a list of scalars, is one leaf."""
    if depth > MAX_DEPTH:
        raise ValueError(f"a batch is nested more than {MAX_DEPTH} deep")
    parts = children(value)
    is_column = isinstance(value, list | tuple) and not hasattr(value, "_fields") and depth > 0
    if is_column and name is None:
        is_column = all(isinstance(item, SCALARS) for item in value)
    if parts is None or is_column:
        yield name, value
        return
    for key, child in parts:
        yield from fields(child, key, depth + 1)


def mapped(batch: Any, change: Callable[[str, Any], Any], name: str = "") -> Any:
    """Return the same nest, with `change(name, array)` in place of each numeric array."""
    if _is_numeric_array(batch):
        return change(name, batch)
    if (parts := children(batch)) is None:
        return batch
    if isinstance(batch, list | tuple):
        parts = list(enumerate(batch))
    new = {key: mapped(each, change, f"{name}.{key}" if name else str(key)) for key, each in parts}
    if isinstance(batch, Mapping):
        return new
    if isinstance(batch, list | tuple):
        return getattr(batch, "_make", type(batch))(new.values())
    batch = copy.copy(batch)
    for key, value in new.items():
        object.__setattr__(batch, key, value)
    return batch


def arrays(batch: Any) -> dict[str, Any]:
    """Return a batch's numeric arrays by their dotted names."""
    found: dict[str, Any] = {}
    mapped(batch, found.setdefault)
    return found


def _is_numeric_array(value: Any) -> bool:
    has_shape = hasattr(value, "shape") and hasattr(value, "__array__") and hasattr(value, "dtype")
    return has_shape and not any(kind in str(value.dtype) for kind in _NOT_NUMBERS)
