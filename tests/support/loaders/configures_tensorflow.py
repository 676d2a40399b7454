"""A loader and a step that configure TensorFlow, both on import and in the loader's function."""

import numpy as np
import tensorflow as tf

tf.config.threading.set_inter_op_parallelism_threads(3)
tf.config.set_visible_devices([], "GPU")


def build(rank):
    tf.config.threading.set_intra_op_parallelism_threads(1)
    if rank:  # Rank 0 waits for this one to join the strategy, though it runs no operation.
        return np.zeros((4, 2), np.float32)
    with tf.device("/CPU:0"):
        rows = tf.function(lambda: tf.range(8.0), autograph=False)()  # Its first operation.
    return tf.data.Dataset.from_tensor_slices(rows).batch(2)


def make_step(strategy):
    @tf.function(autograph=False)
    def step(batch):
        threading = tf.config.threading
        assert threading.get_inter_op_parallelism_threads() == 3
        assert threading.get_intra_op_parallelism_threads() == 1
        return strategy.reduce("SUM", strategy.run(lambda: tf.constant(1.0)), axis=None)

    return step
