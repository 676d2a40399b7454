"""Ops that the workloads share."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from feedbench.datasets.codecs import images
from feedbench.pipelines.workloads.pictures import OFFSET, SCALE, PictureWorkload, is_uint8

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


def picture(pixels: Tensor, size: Any, flip: Tensor) -> Tensor:
    """Return the image resized and flipped, as float32 levels."""
    # Flipping is cheaper on bytes than on floats, and commutes with the resize.
    flipped = tf.cond(flip, lambda: tf.reverse(pixels, [1]), lambda: pixels)
    return tf.image.resize(flipped, size)


def in_final_form(image: Tensor, workload: PictureWorkload) -> Tensor:
    """Normalise or round the image, and pad it to the workload's side."""
    side, size = workload.side, tf.shape(image)
    is_whole = image.shape[0] == side
    # In whole rows, since Eigen is slow to broadcast over an axis of three.
    rows = tf.reshape(image, (side if is_whole else size[0], -1))

    def along_a_row(values: Any) -> Tensor:
        line = tf.constant(np.tile(values, side))
        return line if is_whole else line[: 3 * size[1]]

    def padded(rows: Tensor) -> Tensor:
        return rows if is_whole else tf.pad(rows, [(0, side - size[0]), (0, 3 * (side - size[1]))])

    if not is_uint8(workload):
        rows = padded(rows * along_a_row(SCALE) + along_a_row(OFFSET))
    else:
        rows, mean = tf.cast(rows + 0.5, tf.uint8), workload.padding.astype(np.uint8)
        if not is_whole:  # tf.pad takes one value for all channels. Bytes wrap round and back.
            rows = padded(rows - along_a_row(mean)) + np.tile(mean, side)
    return tf.reshape(rows, (side, side, 3))
