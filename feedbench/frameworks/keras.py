"""The adapter for Keras 3 and for tf_keras, whose `fit` takes batches inside a graph."""

import inspect
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

from feedbench.frameworks import events
from feedbench.frameworks.adapter import Adapter, Patch
from feedbench.frameworks.events import Listener
from feedbench.frameworks.tensorflow.dataset import TfDataset

_STEP = "callbacks.CallbackList.on_train_batch_end"


class Keras(Adapter):
    def __init__(self, name: str) -> None:
        self.name = name
        self.patches = [
            Patch(name, "Model.fit", Listener.loader_fitted, _offering),
            Patch(name, _STEP, Listener.step_ended, events.as_step),
        ]


def _offering(fit: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(fit)
    def offer_and_fit(model: Any, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        if (tf := sys.modules.get("tensorflow")) and isinstance(x, tf.data.Dataset):
            loader = TfDataset(x, inspect.unwrap(type(x).__iter__))
            if any(events.emit(Listener.loader_fitted, loader)):
                x = _through_python(tf, x, loader.begin_pass)
        return fit(model, x, *args, **kwargs)

    return offer_and_fit


def _through_python(tf: Any, dataset: Any, iterate: Callable[[], Any]) -> Any:
    passed = tf.data.Dataset.from_generator(iterate, output_signature=dataset.element_spec)
    if (length := int(dataset.cardinality())) != tf.data.UNKNOWN_CARDINALITY:
        passed = passed.apply(tf.data.experimental.assert_cardinality(length))
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False  # It would hide each wait from us.
    options.autotune.enabled = False
    return passed.with_options(options)


ADAPTERS = [Keras("keras"), Keras("tf_keras")]
