"""The text workload in TensorFlow's ops. It has none for `tokenizers`, which runs in Python."""

from typing import Any

import tensorflow as tf

from feedbench.datasets.codecs import images
from feedbench.datasets.codecs.tokens import MASKED
from feedbench.pipelines.task import Task
from feedbench.pipelines.tf_ops.common import Tensor, Tensors
from feedbench.pipelines.workloads.text import Text


class ForTask:
    FIELDS = ("documents",)

    def __init__(self, task: Task) -> None:
        assert isinstance(task.workload, Text)
        self._workload, self.batch = task.workload, tf.data.Dataset.padded_batch
        self._is_packed = self._workload.batching == "packed"

    def decode(self, raw: Tensors) -> Tensors:
        def in_numpy(stored: Any) -> Any:
            documents = [
                each.decode() if (ids := images.as_array(each)) is None else ids for each in stored
            ]
            return self._workload.decode({"documents": documents})

        outputs = tf.numpy_function(in_numpy, [raw["documents"]], [tf.int64] * 2, stateful=False)
        ids, lengths = (tf.ensure_shape(each, [None]) for each in outputs)
        return {"ids": ids, "lengths": lengths}

    def augment(self, decoded: Tensors, draws: Tensor) -> Tensors:
        hidden = tf.cast(decoded["ids"] >= MASKED // 2, tf.int64)
        sample = {"input_ids": decoded["ids"] - MASKED * hidden, "attention_mask": 1 - hidden}
        if self._is_packed:
            sample["position_ids"] = tf.ragged.range(decoded["lengths"]).values
        width = self._workload.length if self._is_packed else 1
        padding = [(0, tf.maximum(0, width - tf.size(decoded["ids"])))]
        return {name: tf.pad(values, padding) for name, values in sample.items()}
