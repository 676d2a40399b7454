"""Users' loaders that use a GPU themselves, for gpu_checks.py. Each fails on the wrong one.

`present` is the host's number of GPUs. With none, the same code runs on the CPU.
"""

import os
from collections.abc import Iterator
from typing import Any

_SAMPLES, _BATCH_SIZE = 64, 4


def torch_pins_and_copies(rank: int, present: int) -> Iterator[Any]:
    import torch

    own = torch.device("cuda", rank % present) if present else torch.device("cpu")
    rows = torch.ones(_SAMPLES, 8)
    for batch in torch.utils.data.DataLoader(rows, _BATCH_SIZE, num_workers=1, pin_memory=True):
        assert batch.is_pinned() == bool(present), "pin_memory=True did nothing"
        copied = batch.cuda(non_blocking=True) if present else batch
        assert copied.device == own, f"rank {rank} is on {copied.device}"
        yield copied * 2


def dali_names_its_gpu(present: int) -> Iterator[Any]:
    from nvidia.dali import Pipeline, fn

    pipeline = Pipeline(
        _BATCH_SIZE, 1, int(os.environ["LOCAL_RANK"]) % present if present else None
    )
    with pipeline:
        rows = fn.random.uniform(shape=[8])
        pipeline.set_outputs((rows.gpu() if present else rows) * 2)
    pipeline.build()
    for _ in range(_SAMPLES // _BATCH_SIZE):
        [batch] = pipeline.run()
        yield (batch.as_cpu() if present else batch).as_array()


def tensorflow_computes(rank: int, present: int) -> Iterator[Any]:
    import tensorflow as tf

    own = [tf.config.list_physical_devices("GPU")[rank % present]] if present else []
    for batch in tf.data.Dataset.from_tensor_slices(tf.ones((_SAMPLES, 8))).batch(_BATCH_SIZE):
        product = tf.matmul(batch, tf.ones((8, 8)))
        assert ("GPU:" in product.device) == bool(present), f"it ran on {product.device}"
        assert tf.config.get_visible_devices("GPU") == own, f"rank {rank} sees other GPUs"
        yield product


def paddle_copies(rank: int, present: int) -> Iterator[Any]:
    import paddle

    own = paddle.CUDAPlace(rank % present) if present else paddle.CPUPlace()
    for _ in range(_SAMPLES // _BATCH_SIZE):
        batch = paddle.to_tensor([[1.0] * 8] * _BATCH_SIZE)
        assert batch.place._equals(own), f"rank {rank} is on {batch.place}"
        yield batch
