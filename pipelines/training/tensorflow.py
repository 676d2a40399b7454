"""TensorFlow: MirroredStrategy in one process, and MultiWorkerMirroredStrategy across several."""

import os
from typing import Any

import numpy as np
import tensorflow as tf

from feedbench.model import nests
from feedbench.model.errors import CpuFallback
from feedbench.pipelines.training.base import StepFunction, Trainer, TrainerConfig
from feedbench.pipelines.training.models import CLASSES, Arrays, Model, Tensor


class Ops:
    def cast(self, tensor: Tensor, dtype: str) -> Tensor:
        return tf.cast(tensor, dtype)

    def mean(self, tensor: Tensor, axes: list[int]) -> Tensor:
        return tf.reduce_mean(tensor, axes)

    def reshape(self, tensor: Tensor, shape: list[int]) -> Tensor:
        return tf.reshape(tensor, shape)

    def transpose(self, tensor: Tensor, axes: list[int]) -> Tensor:
        return tensor if axes == sorted(axes) else tf.transpose(tensor, axes)

    def cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))


class TensorFlowTrainer(Trainer):
    def __init__(self, config: TrainerConfig) -> None:
        super().__init__(config)
        self._network: Any = None
        self._claim_devices()
        kind = "GPU" if self.on_gpu else "CPU"
        self._devices = [f"/{kind}:{each}" for each in range(config.devices)]
        if config.world_size == 1:
            self.distribution = tf.distribute.MirroredStrategy(self._devices)
        else:
            workers = {"worker": os.environ["PADDLE_TRAINER_ENDPOINTS"].split(",")}
            cluster = tf.distribute.cluster_resolver.SimpleClusterResolver(
                tf.train.ClusterSpec(workers),
                task_type="worker",
                task_id=config.rank,
                num_accelerators={"GPU": config.devices * self.on_gpu},
            )
            self.distribution = tf.distribute.MultiWorkerMirroredStrategy(cluster)
        self.strategy = (
            "MirroredStrategy" if config.world_size == 1 else "MultiWorkerMirroredStrategy"
        )
        if self.on_gpu:
            with tf.device(self.device):
                self.require_gpu(lambda: tf.matmul(tf.ones((8, 8)), tf.ones((8, 8))))

    def _claim_devices(self) -> None:
        config = self.config
        first = config.local_rank * config.devices
        own = tf.config.list_physical_devices("GPU")[first : first + config.devices * self.on_gpu]
        if self.on_gpu and len(own) < config.devices:
            raise CpuFallback("TensorFlow does not list the GPU, so it would use the CPU")
        tf.config.set_visible_devices(own, "GPU")
        for gpu in own:
            tf.config.experimental.set_memory_growth(gpu, True)  # Or its peak is all of the GPU.
        if not self.on_gpu:
            stand_ins = [tf.config.LogicalDeviceConfiguration()] * config.devices
            tf.config.set_logical_device_configuration(
                tf.config.list_physical_devices("CPU")[0], stand_ins
            )

    @property
    def device(self) -> Any:
        return self._devices[0]

    def copy(self, array: Any, replica: int) -> Any:
        with tf.device(self._devices[replica]):
            return tf.identity(array if tf.is_tensor(array) else np.asarray(array))

    def build(self, model: Model, first: list[Any]) -> StepFunction:
        ops, distribution, fields = Ops(), self.distribution, nests.arrays(first[0])
        with distribution.scope():
            network = self._network = _network(model, model.inputs(ops, fields).shape[3])
            optimiser = tf.keras.optimizers.Adam(model.learning_rate)
            optimiser.build(network.trainable_variables)

        def replica_step(batch: Arrays) -> Any:
            with tf.GradientTape() as tape:
                loss = model.loss(ops, network(model.inputs(ops, batch), training=True), batch)
                share = loss / distribution.num_replicas_in_sync  # The gradients are summed.
            variables = network.trainable_variables
            optimiser.apply_gradients(zip(tape.gradient(share, variables), variables, strict=True))
            return loss

        def all_replicas(batches: list[Arrays]) -> Any:
            dealt = distribution.experimental_distribute_values_from_function(
                lambda replica: batches[replica.replica_id_in_sync_group % len(batches)]
            )
            losses = distribution.experimental_local_results(
                distribution.run(replica_step, (dealt,))
            )
            return losses[0]

        # With open shapes it is traced once, and never again in the middle of a timing.
        spec = {name: _open_spec(each) for name, each in fields.items()}
        traced = tf.function(all_replicas, input_signature=[[spec] * len(first)], autograph=False)
        return lambda batches: traced([nests.arrays(each) for each in batches])

    def wait(self) -> None:
        if self.on_gpu:
            tf.test.experimental.sync_devices()

    def is_on_cpu(self, value: Any) -> bool:
        return isinstance(value, tf.Tensor) and "GPU:" not in value.device

    def weights(self) -> list[list[Any]]:
        copies = (
            self.distribution.experimental_local_results(each.value if _is_keras_3(each) else each)
            for each in self._network.trainable_variables
        )
        return [[each.numpy() for each in replica] for replica in zip(*copies, strict=True)]


def _is_keras_3(variable: Any) -> bool:
    return not isinstance(variable, tf.Variable)


def _open_spec(tensor: Any) -> Any:
    """Only a convolution's channels stay fixed."""
    channels = len(tensor.shape) == 4
    shape = [
        size if channels and size <= 4 and axis else None for axis, size in enumerate(tensor.shape)
    ]
    return tf.TensorSpec(shape, tensor.dtype)


def _network(model: Model, channels: int) -> Any:
    shape = None, None, channels
    if not model.layers:
        from tensorflow.keras.applications import ResNet50

        # With its own top, it would take images of one size only.
        body = ResNet50(include_top=False, weights=None, input_shape=shape, pooling="avg")
        return tf.keras.Model(body.input, tf.keras.layers.Dense(CLASSES)(body.output))
    *hidden, last = model.layers
    layers = [
        tf.keras.layers.Conv2D(each.channels, each.side, each.side, activation="relu")
        for each in hidden
    ]
    layers.append(tf.keras.layers.Conv2D(last.channels, last.side, last.side))
    return tf.keras.Sequential([tf.keras.Input(shape), *layers])


create = TensorFlowTrainer
