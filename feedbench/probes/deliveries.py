"""Record each batch's sample ids. They are copied, since a worker's tensor holds a descriptor."""

import time
from typing import Any

from feedbench.model.nests import fields
from feedbench.model.records import MAX_SAMPLES, Delivery
from feedbench.probes.probe import Probe, Recorder

_FLUSH_S = 0.5


class Deliveries(Probe):
    def start(self, recorder: Recorder) -> None:
        super().start(recorder)
        self._pending: list[Delivery] = []
        self._flush_at = 0.0
        self._room = MAX_SAMPLES

    def batch_delivered(self, epoch: int, batch: Any, samples: int, id_key: str) -> None:
        if self._room <= 0:
            return
        self._pending.append(Delivery(epoch, samples, ids := ids_of(batch, samples, id_key)))
        self._room -= samples if ids else MAX_SAMPLES  # With no ids, there is nothing to learn.
        if self._room <= 0 or time.monotonic() > self._flush_at:
            self._flush()

    def last_epoch_ended(self) -> None:
        self._flush()

    def _flush(self) -> None:
        self.recorder.write(*self._pending)
        self._pending, self._flush_at = [], time.monotonic() + _FLUSH_S


def ids_of(batch: Any, samples: int, id_key: str) -> list[Any] | None:
    columns = [batch.get(id_key)] if type(batch) is dict else [None]
    if columns[0] is None:
        columns = [value for name, value in fields(batch) if name == id_key]
    ids = [each for column in columns for each in _plain_column(column)]
    return ids if len(ids) == samples else None


def _plain_column(column: Any) -> list[Any]:
    if isinstance(column, list | tuple):
        return [each for item in column for each in _plain_column(item)]
    if type(column) in (int, str, float):
        return [column]
    if type(column) is bytes or (array := as_array(column)) is None:
        return [str(column)]  # A path or a UUID, say.
    items = array.tolist() if array.ndim else [array.item()]
    if array.ndim == 1 and array.dtype.kind in "iu":
        return items
    return [each if type(each) in (int, str, float) else str(each) for each in items]


def as_array(value: Any) -> Any:
    if type(value).__name__ == "ndarray":
        return value
    import numpy as np  # Not at the top: the loader's module may set its thread counts first.

    if isinstance(value, np.generic):
        return np.asarray(value)  # Asking for its interface makes Python's own tables grow.
    try:
        if hasattr(value, "is_shared"):  # torch, where NumPy lacks bfloat16.
            value = value.detach().cpu()
            value = value.float() if "bfloat" in str(value.dtype) else value
        if hasattr(value, "numpy"):
            return np.asarray(value.numpy())
        return np.asarray(value) if hasattr(value, "__array_interface__") else None
    except (TypeError, ValueError, RuntimeError):
        return None
