"""tf.data: read, cache, shuffle, decode in parallel, batch and prefetch."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from feedbench.datasets.errors import BadFileError
from feedbench.datasets.image_folder import ImageFolder
from feedbench.pipelines import classify_tf
from feedbench.pipelines.classify_tf import Tensor
from feedbench.pipelines.sharding import Shard


@dataclass(frozen=True)
class Pipeline:
    """One dataset for all epochs, since a new one would start with an empty cache."""

    dataset: Any
    epoch: Any
    folder: ImageFolder

    def set_epoch(self, epoch: int) -> None:
        self.epoch.assign(epoch)

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        try:
            yield from self.dataset
        except tf.errors.OpError:
            # TensorFlow's decoders do not know which file they were given.
            for fault in self.folder.faults(thorough=True).values():
                raise BadFileError(fault) from None
            raise


def build(
    data: str,
    samples: int,
    rank: int,
    world_size: int,
    batch_size: int,
    workers: int,
    seed: int,
    shuffle: int = 1024,
    cache: str = "memory",
    prefetch: int = 2,
) -> Pipeline:
    tf.config.set_visible_devices([], "GPU")  # Each rank would claim all of a real GPU's memory.
    folder = ImageFolder.open(data)
    shard = Shard(samples, rank, world_size, batch_size, seed)
    epoch = tf.Variable(0, dtype=tf.int64)
    ids = shard.ids(epoch=0)  # A rank keeps its share, so that its cache stays valid.
    files = ids % len(folder)
    parallel = {"num_parallel_calls": workers or None}

    def read(sample: Tensor, path: Tensor, label: Tensor) -> tuple[Tensor, ...]:
        return sample, tf.io.read_file(path), label

    def decode(sample: Tensor, encoded: Tensor, label: Tensor) -> dict[str, Tensor]:
        image = classify_tf.transform(encoded, classify_tf.random_draws(seed, epoch, sample))
        return {"id": sample, "image": image, "label": label}

    columns = ids, [folder.path(file) for file in files], folder.labels[files].astype("int64")
    dataset = tf.data.Dataset.from_tensor_slices(columns)
    if cache == "memory":
        dataset = dataset.map(read, **parallel).cache().shuffle(shuffle, seed + rank)
    else:
        dataset = dataset.shuffle(shuffle, seed + rank).map(read, **parallel)
    dataset = dataset.map(decode, **parallel).batch(batch_size)
    sizes = shard.batch_sizes()
    if any(size != batch_size for size in sizes[:-1]):
        dataset = dataset.rebatch(sizes)
    if prefetch:
        dataset = dataset.prefetch(prefetch)
    options = tf.data.Options()
    # Nothing is left to tune, and stopping the tuner held up some epochs' ends by 1 to 2 s.
    options.autotune.enabled = False
    return Pipeline(dataset.with_options(options), epoch, folder)
