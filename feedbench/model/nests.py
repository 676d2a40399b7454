"""The numeric arrays in a batch, however it is nested."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

_NOT_NUMBERS = ("object", "string", "<U", "|S", "datetime", "timedelta")


def is_array(value: Any) -> bool:
    has_shape = hasattr(value, "shape") and hasattr(value, "__array__") and hasattr(value, "dtype")
    return has_shape and not any(kind in str(value.dtype) for kind in _NOT_NUMBERS)


def mapped(batch: Any, change: Callable[[str, Any], Any], name: str = "") -> Any:
    """The same nest, with `change(name, array)` in place of each array."""
    if is_array(batch):
        return change(name, batch)
    if isinstance(batch, Mapping):
        return {key: mapped(each, change, _join(name, key)) for key, each in batch.items()}
    if isinstance(batch, list | tuple):
        items = [mapped(each, change, _join(name, at)) for at, each in enumerate(batch)]
        return type(batch)(*items) if hasattr(batch, "_fields") else type(batch)(items)
    if dataclasses.is_dataclass(batch):
        batch = copy.copy(batch)
        for field in dataclasses.fields(batch):
            value = mapped(getattr(batch, field.name), change, _join(name, field.name))
            object.__setattr__(batch, field.name, value)
    return batch


def arrays(batch: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    mapped(batch, found.setdefault)
    return found


def _join(name: str, key: object) -> str:
    return f"{name}.{key}" if name else str(key)
