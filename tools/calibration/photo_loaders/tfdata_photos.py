"""A tf.data pipeline with autotuned threads, and an epoch that outlasts a launch."""

from pathlib import Path
from typing import Any

import tensorflow as tf

BLENDED = 0.0


def load(path: Any) -> Any:
    image = tf.io.decode_jpeg(tf.io.read_file(path), channels=3)
    return tf.image.resize(image, (256, 256))


def augment(image: Any) -> Any:
    return tf.image.random_flip_left_right(tf.image.random_crop(image, (224, 224, 3))) / 255


def build(data: str, batch_size: int = 16) -> Any:
    paths = sorted(map(str, Path(data).rglob("*.[jJ][pP]*[gG]")))
    other = tf.Variable(paths[0])  # A constant would be decoded once, as the graph is optimised.

    def blend(number: Any, image: Any) -> Any:
        is_chosen = tf.cast(number, tf.float64) * 0.618034 % 1 < BLENDED
        return tf.cond(is_chosen, lambda: 0.9 * image + 0.1 * load(other), lambda: image)

    files = tf.data.Dataset.from_tensor_slices(paths).shuffle(len(paths)).repeat(1000)
    images = files.map(load, tf.data.AUTOTUNE).enumerate().map(blend, tf.data.AUTOTUNE)
    return images.map(augment, tf.data.AUTOTUNE).batch(batch_size).prefetch(tf.data.AUTOTUNE)
