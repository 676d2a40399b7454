"""Ops that the workloads share."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from feedbench.datasets import images
from feedbench.pipelines.workloads.pictures import OFFSET, SCALE

Tensor = Any
Tensors = dict[str, Tensor]


def traced(function: Callable[..., Any]) -> Callable[..., Any]:
    """Skip AutoGraph: nothing here needs it, and it is slow and leaves temporary files."""
    return tf.autograph.experimental.do_not_convert(function)


def in_python(
    function: Callable[..., Any], arguments: list[Tensor], dtype: Any, shape: Any
) -> Tensor:
    return tf.ensure_shape(tf.numpy_function(function, arguments, dtype, stateful=False), shape)


def has_at(encoded: Tensor, position: int, content: bytes) -> Tensor:
    return tf.strings.substr(encoded, position, len(content)) == content


def decode_image(encoded: Tensor) -> Tensor:
    """Decode JPEG and PNG with TensorFlow, and other formats as the other readers do."""

    def other() -> Tensor:
        return tf.cond(
            has_at(encoded, 0, images.PNG_START),
            lambda: tf.io.decode_png(encoded, channels=3),
            lambda: in_python(images.decode, [encoded], tf.uint8, (None, None, 3)),
        )

    return tf.cond(
        has_at(encoded, 0, images.JPEG_START),
        lambda: tf.io.decode_jpeg(encoded, channels=3, dct_method="INTEGER_ACCURATE"),
        other,
    )


def picture(pixels: Tensor, size: Tensor, flip: Tensor, side: int) -> Tensor:
    """Resize to `size`, or to all of `side` if that is None; flip, normalise and pad to `side`."""
    # Flipping is cheaper on bytes than on floats, and commutes with the resize.
    flipped = tf.cond(flip, lambda: tf.reverse(pixels, [1]), lambda: pixels)
    image = tf.image.resize(flipped, (side, side) if size is None else size)
    # In whole rows, since Eigen is slow to broadcast over an axis of three.
    scale, offset = np.tile(SCALE, side), np.tile(OFFSET, side)
    if size is None:
        rows = tf.reshape(image, (side, -1)) * scale + offset
    else:
        width = 3 * size[1]
        rows = tf.reshape(image, (size[0], -1)) * tf.constant(scale)[:width]
        rows += tf.constant(offset)[:width]
        rows = tf.pad(rows, [(0, side - size[0]), (0, 3 * side - width)])
    return tf.reshape(rows, (side, side, 3))
