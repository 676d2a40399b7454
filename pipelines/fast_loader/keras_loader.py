"""The FastLoader that `framework="keras"` makes, which `fit` and `evaluate` take as it is."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

# Keras's public PyDataset is read by index, in any order, which leaves no way to read ahead.
from keras.src.trainers.data_adapters.generator_data_adapter import GeneratorDataAdapter

from feedbench.pipelines.fast_loader import keras_fit
from feedbench.pipelines.fast_loader.cursor import Position
from feedbench.pipelines.fast_loader.loader import FastLoader


class KerasLoader(FastLoader, GeneratorDataAdapter):
    _output_signature = None

    @property
    def num_batches(self) -> int:
        """Keras asks for this as it sets up each `fit`, `evaluate` or `predict`."""
        keras_fit.expect(keras_fit.Fit(self._cursor, len(self), is_endless=False))
        return len(self)

    @property
    def _first_batches(self) -> list[Any]:
        """Keras takes the shapes from these."""
        return list(islice(self._batches_from(Position(0, 0)), 2))

    def generator(self) -> Iterator[Any]:
        start = self._cursor.next_start
        if not keras_fit.is_training(self._cursor):  # An evaluation is of a whole epoch.
            start = Position(start.epoch, 0)
        yield from self._batches_from(start)
