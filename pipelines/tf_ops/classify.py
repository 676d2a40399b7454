"""The classify workload in TensorFlow's own ops."""

from typing import Any

import numpy as np
import tensorflow as tf

from feedbench.datasets import images
from feedbench.pipelines import classify

Tensor = Any

# Whole rows, since Eigen is slow to broadcast over an axis of three.
_ROW_SCALE = np.tile(classify.SCALE, classify.SIDE)
_ROW_OFFSET = np.tile(classify.OFFSET, classify.SIDE)


def random_draws(seed: int, epoch: Tensor, sample: Tensor) -> Tensor:
    key = tf.stack([seed * 2**31 + epoch, sample])
    return tf.random.stateless_uniform([classify.DRAWS], key, dtype=tf.float64, alg="philox")


def transform(encoded: Tensor, draws: Tensor) -> Tensor:
    crop = tf.cond(
        _starts_with(encoded, images.JPEG_START),
        lambda: _decode_only_the_crop(encoded, draws),
        lambda: _decode_then_crop(encoded, draws),
    )
    # Flipping is cheaper on bytes than on floats, and commutes with the resize.
    crop = tf.cond(draws[-1] < 0.5, lambda: tf.reverse(crop, [1]), lambda: crop)
    side = classify.SIDE
    rows = tf.reshape(tf.image.resize(crop, (side, side)), (side, side * 3))
    return tf.reshape(rows * _ROW_SCALE + _ROW_OFFSET, (side, side, 3))


def _starts_with(encoded: Tensor, start: bytes) -> Tensor:
    return tf.strings.substr(encoded, 0, len(start)) == start


def _decode_only_the_crop(encoded: Tensor, draws: Tensor) -> Tensor:
    window = _choose_crop(tf.image.extract_jpeg_shape(encoded)[:2], draws)
    return tf.io.decode_and_crop_jpeg(encoded, window, channels=3, dct_method="INTEGER_ACCURATE")


def _decode_then_crop(encoded: Tensor, draws: Tensor) -> Tensor:
    pixels = tf.cond(
        _starts_with(encoded, images.PNG_START),
        lambda: tf.io.decode_png(encoded, channels=3),
        lambda: tf.numpy_function(images.decode, [encoded], tf.uint8, stateful=False),
    )
    pixels.set_shape((None, None, 3))
    top, left, rows, columns = tf.unstack(_choose_crop(tf.shape(pixels)[:2], draws))
    return pixels[top : top + rows, left : left + columns]


def _choose_crop(shape: Tensor, draws: Tensor) -> Tensor:
    """`classify.choose_crop` with all its tries at once: top, left, height and width."""
    size = tf.cast(shape, tf.float64)
    area_draws, aspect_draws, corner_draws, _ = tf.split(draws, [classify.TRIES] * 2 + [2, 1])
    least, most = classify.AREAS
    side = tf.sqrt(tf.reduce_prod(size) * (least + (most - least) * area_draws))
    stretch = tf.exp(classify.MAX_LOG_ASPECT * (aspect_draws - 0.5))
    boxes = tf.math.ceil(tf.stack([side / stretch, side * stretch], axis=1))
    boxes = tf.concat([boxes, size[None]], axis=0)
    box = boxes[tf.where(tf.reduce_all(boxes <= size, axis=1))[0, 0]]
    return tf.cast(tf.concat([corner_draws * (size - box + 1), box], axis=0), tf.int32)
