"""Count a batch's samples, whichever framework made it."""

from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

from feedbench.model.nests import SCALARS, children, fields

_MOST_FIELDS = 3  # Beyond this, a list as long as the batch size is no coincidence.
SEVERAL_LOADERS = "the function returned several loaders, such as (train, val); return only one"
TOKEN_OFFSETS = ("cu_seqlens", "cu_seq_lens_q", "cu_seqlens_q")
_OFFSETS = (*TOKEN_OFFSETS, "ptr")


class Counter:
    """Counts by ids, else by the leading length that the fields share, else as a list of samples.

    Three rows of 32 may be three fields or three samples. The rule that gives the expected size
    is the right one, and it is kept for a last batch that is short. `is_unsure` says that no
    rule gave that size, and that a short batch would not explain it.
    """

    def __init__(self, id_key: str) -> None:
        self._id_key = id_key
        self._rule: Callable[[Any], int | None] | None = None
        self.is_unsure = False

    def count(self, batch: Any, expected: int | None, is_own: bool = False) -> int | None:
        """Return its samples. `is_own` says that the loader itself was built with `expected`."""
        if type(batch) is dict and (length := _length(batch.get(self._id_key))) is not None:
            return length  # The usual case, at a fifth of the cost.
        length = self._rule(batch) if self._rule else None
        if length is not None and length <= (expected or 0):
            return length
        if all(value is None or _length(value) == 0 for _, value in fields(batch)):
            return 0
        is_list = isinstance(batch, list | tuple) and not hasattr(batch, "_fields")
        if is_list and isinstance(batch, list) and holds_samples(batch, expected):
            rules = [_items, _shared_length]
        elif (length := self._ids(batch)) is not None:
            return length
        else:
            rules = [_shared_length, _columns, _inner_length]
            rules += [_items] if is_list and len(batch) > _MOST_FIELDS else []
        rules += [_packed, _time_first]
        lengths = [rule(batch) for rule in rules]
        if expected in lengths and expected is not None:
            self._rule = rules[lengths.index(expected)]
            return expected
        length = next((each for each in (_packed(batch), *lengths[:2]) if each is not None), None)
        if length is None or expected is None:
            return length or expected
        # A first batch of one row is more likely samples laid end to end than a short batch.
        doubtful = length > expected or (length == 1 and not self._rule and _time_first(batch))
        self.is_unsure |= bool(doubtful)
        return expected if doubtful and is_own else length

    def _ids(self, batch: Any) -> int | None:
        return next((_length(value) for name, value in fields(batch) if name == self._id_key), None)


def _common(lengths: Iterator[int | None]) -> int | None:
    distinct = set(lengths) - {None}
    return distinct.pop() if len(distinct) == 1 else None


def _items(batch: Any) -> int | None:
    return len(batch) if isinstance(batch, list | tuple) else None


def _shared_length(batch: Any) -> int | None:
    return _common(_length(value) for _, value in fields(batch))


def _columns(batch: Any) -> int | None:
    """Return the batch size if it is `tuple(zip(*samples))`, as in detection."""
    return _common(map(_length, batch)) if isinstance(batch, list | tuple) else None


def _inner_length(batch: Any) -> int | None:
    """Return the batch size if a field is a list of tensors, as torch collates a list."""
    values = (value for _, value in fields(batch))
    firsts = (value[0] if isinstance(value, list) and value else value for value in values)
    return _common(map(_length, firsts))


def _time_first(batch: Any) -> int | None:
    """Return the batch size if the fields are (time, batch), beside any of one value a sample."""
    shapes = [shape for _, value in fields(batch) if (shape := tuple(getattr(value, "shape", ())))]
    if all(len(shape) == 1 for shape in shapes):
        return None
    return _common(shape[:2][-1] for shape in shapes)


def _packed(batch: Any) -> int | None:
    """Return the number of sequences if they lie end to end, by their offsets or positions."""
    for name, value in fields(batch):
        if name in _OFFSETS and (length := _length(value)) and length > 1:
            return length - 1
        if name == "position_ids" and _length(value) == 1 and hasattr(value, "sum"):
            return int((value == value.min()).sum())
    return None


def is_a_loader(batch: Any) -> bool:
    """Whether this "batch" is itself a loader, as after `return train_loader, val_loader`."""
    is_named_so = bool(kinds_of(batch) & {"DataLoader", "Dataset"})
    is_tf_data = hasattr(type(batch), "element_spec")
    return is_named_so or is_tf_data or isinstance(batch, Iterator | FunctionType)


def kinds_of(value: Any) -> set[str]:
    """Return the names of its class and bases, which torch and Paddle mostly share."""
    return {kind.__name__ for kind in type(value).__mro__}


def are_loaders(source: Any) -> bool:
    """Whether a function's result is a few lists of batches, or other iterables, as a tuple."""

    def gives_batches(part: Any) -> bool:
        if isinstance(part, list):
            return len(part) > _MOST_FIELDS and not isinstance(part[0], SCALARS)
        is_data = children(part) is not None or hasattr(part, "shape") or isinstance(part, SCALARS)
        return hasattr(part, "__iter__") and not is_data

    return (
        type(source) is tuple
        and 1 < len(source) <= _MOST_FIELDS
        and any(map(gives_batches, source))
    )


def holds_samples(items: list[Any], batch_size: int | None) -> bool:
    """Whether it is a list of samples, and not torch's list of fields, `[images, labels]`."""
    kinds = {type(item) for item in items}
    if len(kinds) > 1:
        return False
    lengths = {_length(value) for _, value in fields(items)}
    if None in lengths or not lengths:
        return True  # A field has a value for each sample, so it is never a scalar.
    layouts = {tuple((name, _layout(value)) for name, value in fields(item)) for item in items}
    if len(layouts) > 1:
        return False  # Samples look alike.
    if len(items) == batch_size or len(lengths) > 1:
        return True
    [length] = lengths
    fits_a_batch = batch_size is None or (length or 0) <= batch_size
    return length != batch_size and not (len(items) <= 2 and fits_a_batch)


def _layout(value: Any) -> tuple[int, str]:
    return len(getattr(value, "shape", ())), str(getattr(value, "dtype", ""))


def _length(value: Any) -> int | None:
    if isinstance(value, list | tuple):
        return len(value)
    try:
        return int(value.shape[0])
    except (AttributeError, IndexError, TypeError, RuntimeError):
        return None
