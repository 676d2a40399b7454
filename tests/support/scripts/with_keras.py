"""tf.data under `fit`, with a Python stage and a native one."""

import keras
import tensorflow as tf
from work import Warp


def warp(index):
    return tf.reshape(tf.numpy_function(Warp(), [index], tf.int64), [])


def enlarge(index):
    image = tf.image.resize(tf.fill([64, 64, 3], tf.cast(index, tf.float32)), [200, 200], "bicubic")
    return image[0, :8, 0], 0.0


model = keras.Sequential([keras.Input([8]), keras.layers.Dense(1)])
model.compile(keras.optimizers.SGD(0.0), "mse")
model.fit(tf.data.Dataset.range(10**5).map(warp).map(enlarge).batch(4), verbose=0)
