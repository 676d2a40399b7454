"""Paddle: child processes that fill one queue, through `multiprocess_reader`."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from paddle.reader import multiprocess_reader

from feedbench.datasets.errors import BadFileError
from feedbench.datasets.image_folder import ImageFolder
from feedbench.datasets.images import Pixels
from feedbench.pipelines import classify, classify_opencv
from feedbench.pipelines.sharding import Shard

# A tuple, since the reader compares each sample with a string, which an array cannot answer.
Sample = tuple[int, Pixels, int]


def build(
    data: str,
    samples: int,
    rank: int,
    world_size: int,
    epoch: int,
    batch_size: int,
    workers: int,
    seed: int,
    queue: int | None = None,
) -> Iterator[dict[str, NDArray[Any]]]:
    folder = ImageFolder.open(data)
    shard = Shard(samples, rank, world_size, batch_size, seed)
    ids = shard.ids(epoch)

    def read(share: NDArray[np.int64]) -> Iterator[Sample | BadFileError]:
        try:
            for sample in map(int, share):
                yield sample, *classify_opencv.load(folder, seed, epoch, sample)
        except BadFileError as error:
            yield error  # Raised in a child, its message would not reach the parent.

    if workers:
        children = [partial(read, ids[child::workers]) for child in range(workers)]
        # Pipes would carry JSON, and the default queue holds 1,000 samples.
        stream = multiprocess_reader(children, use_pipe=False, queue_size=queue or 2 * batch_size)()
    else:
        stream = read(ids)
    for size in shard.batch_sizes():
        yield _collate(stream, size)
    next(stream, None)  # Takes the children's end marks, so that they can exit.


def _collate(stream: Iterator[Sample | BadFileError], size: int) -> dict[str, NDArray[Any]]:
    """Pixels cross the queue as bytes, a quarter of their final size, and become floats here."""
    ids, labels = np.empty(size, np.int64), np.empty(size, np.int64)
    images = np.empty((size, classify.SIDE, classify.SIDE, 3), np.float32)
    for row, sample in zip(range(size), islice(stream, size), strict=True):
        if isinstance(sample, BadFileError):
            raise sample
        ids[row], pixels, labels[row] = sample
        classify_opencv.normalise(pixels, out=images[row])
    return {"id": ids, "image": images, "label": labels}
