"""A Paddle reader whose buffer fills while the model starts. `workers=N` is the fix."""

import multiprocessing
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import cv2
import numpy as np
import paddle

CROP = 385
BUFFER = 128

cv2.setNumThreads(0)  # One process is one core, as in the job that this stands for.


def read(png: Any, ids: list[int]) -> Iterator[tuple[int, Any]]:
    rng = np.random.default_rng()
    for index in ids:
        image = cv2.imdecode(png, cv2.IMREAD_COLOR)
        top, left = (rng.integers(side - CROP) for side in image.shape[:2])
        yield index, image[top : top + CROP, left : left + CROP].copy()


def build(
    rank: int,
    world_size: int,
    epoch: int,
    startup: float = 4.0,
    samples: int = 640,
    batch_size: int = 2,
    workers: int = 0,
) -> Iterator[dict[str, Any]]:
    rng = np.random.default_rng(epoch)
    scene = cv2.resize(rng.integers(256, size=(192, 384, 3), dtype=np.uint8), (1536, 768))
    png = cv2.imencode(".png", scene)[1]
    ids = rng.permutation(samples)[rank::world_size].tolist()
    if workers:
        multiprocessing.set_start_method("fork", force=True)  # Its children cannot be pickled.
        children = [partial(read, png, ids[child::workers]) for child in range(workers)]
        reader = paddle.reader.multiprocess_reader(children, use_pipe=False, queue_size=BUFFER)
    else:
        reader = paddle.reader.buffered(partial(read, png, ids), BUFFER)
    for step, batch in enumerate(paddle.batch(reader, batch_size)()):
        if epoch == step == 0:
            time.sleep(startup)  # The model is built and compiled, and the reader runs ahead.
        indices, images = zip(*batch, strict=True)
        yield {"id": np.array(indices), "image": np.stack(images)}
