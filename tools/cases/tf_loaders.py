"""tf.data loaders. cases.json says what is true of each."""

from typing import Any

import numpy as np
import tensorflow as tf

LEAK_CAP = 400 * 2**20  # For the machine's sake, if a run is far longer than the listed one.

previews: list[Any] = []


def read(row: Any, width: int = 128) -> dict[str, Any]:
    """As a file would, a row always gives the same values, and no other row gives them."""
    return {"id": row, "x": tf.random.stateless_normal([width], seed=[row, 7])}


def jitter(sample: dict[str, Any]) -> dict[str, Any]:
    return {"id": sample["id"], "x": sample["x"][:128] + tf.random.normal([128], stddev=0.05)}


def python_hook_keeps_previews(batch_size: int = 20) -> Any:
    def preview(x: Any) -> Any:
        if len(previews) * 7680 < LEAK_CAP:
            previews.append(np.tile(x, 15))
        return x

    def hooked(sample: dict[str, Any]) -> dict[str, Any]:
        x = tf.numpy_function(preview, [sample["x"]], tf.float32)
        return {"id": sample["id"], "x": tf.ensure_shape(x, [128])}

    rows = tf.data.Dataset.range(3000).shuffle(3000)
    return rows.map(read).map(jitter).map(hooked).batch(batch_size).prefetch(1)


def cache_cut_short_by_take(batch_size: int = 25) -> Any:
    # A filter hides the length, so the cache cannot tell that `take` has read all of it.
    rows = tf.data.Dataset.range(5000).filter(lambda row: row >= 0)
    cached = rows.map(lambda row: read(row, 9000)).cache().take(5000)
    return cached.map(jitter).shuffle(500).batch(batch_size).prefetch(1)


def shuffled_only_once(batch_size: int = 28) -> Any:
    rows = tf.data.Dataset.range(1400).shuffle(1400, reshuffle_each_iteration=False)
    return rows.map(read).map(jitter).batch(batch_size).prefetch(1)


# Healthy


def interleaved_shards(batch_size: int = 30) -> Any:
    def shard(number: Any) -> Any:
        return tf.data.Dataset.range(number * 250, (number + 1) * 250)

    shards = tf.data.Dataset.range(12).shuffle(12)
    rows = shards.interleave(shard, cycle_length=4, num_parallel_calls=2, deterministic=False)
    return rows.shuffle(64).map(read).map(jitter).batch(batch_size).prefetch(tf.data.AUTOTUNE)
