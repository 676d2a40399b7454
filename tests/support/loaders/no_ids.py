"""Loaders of (augmented image, label), as people write them. Most seed themselves."""

import itertools
import random

import numpy as np

COUNT, BATCH = 200, 10
IMAGES = np.random.default_rng(0).random((COUNT, 6), dtype="float32")
SORTED = np.arange(COUNT) * 10 // COUNT
MIXED = np.random.default_rng(1).permutation(SORTED)
SKEWED = (np.arange(COUNT) % 10 == 0).astype(int)


def noise(draw=np.random.random):
    return np.float32(draw())


class Photos:
    def __init__(self, rows=range(COUNT), labels=SORTED, augment=noise):
        self.rows, self.labels, self.augment = list(rows), labels, augment

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return IMAGES[self.rows[index]] + self.augment(), self.labels[self.rows[index]]


def data():
    import torch

    torch.manual_seed(0)
    return torch.utils.data


def stream(rows_of, **options):
    """`rows_of(worker, workers)` gives a worker's rows."""
    tools = data()

    class Stream(tools.IterableDataset):
        def __iter__(self):
            info = tools.get_worker_info()
            for row in rows_of(*(info.id, info.num_workers) if info else (0, 1)):
                yield IMAGES[row] + noise(random.random), MIXED[row]

    return tools.DataLoader(Stream(), BATCH, **{"num_workers": 2} | options)


def shuffled(rows):
    return random.sample(list(rows), len(rows))


def torch_healthy(rank, world_size):
    sampler = data().DistributedSampler(Photos(), world_size, rank)
    return data().DataLoader(Photos(), BATCH, sampler=sampler, num_workers=2)


def torch_own_files(rank, world_size):
    return data().DataLoader(Photos(range(rank, COUNT, world_size)), BATCH, shuffle=True)


def torch_split():
    return data().DataLoader(Photos(), BATCH, sampler=data().SubsetRandomSampler(range(120)))


def torch_weighted():
    sampler = data().WeightedRandomSampler(1 + 8 * SKEWED, COUNT)
    return data().DataLoader(Photos(labels=SKEWED), BATCH, sampler=sampler)


def torch_shuffles_itself(epoch):
    rows = np.random.default_rng(epoch).permutation(COUNT)
    return data().DataLoader(Photos(rows), BATCH)


def torch_sharded_stream():
    return stream(lambda worker, workers: shuffled(range(worker, COUNT, workers)))


def torch_no_sampler():
    return data().DataLoader(Photos(), BATCH, shuffle=True)


def torch_stream_twice():
    return stream(lambda *_: shuffled(range(COUNT)))


def torch_stream_with_gaps():
    return stream(lambda worker, workers: shuffled(range(worker, COUNT, workers**2)))


def torch_split_for_four():
    loader = stream(lambda worker, _: shuffled(range(worker, COUNT, 4)))
    type(loader.dataset).__len__ = lambda _: COUNT
    return loader


def torch_epoch_per_worker():
    return stream(lambda *_: random.choices(range(COUNT), k=4 * COUNT))


def torch_too_many_shares(rank):
    sampler = data().DistributedSampler(Photos(), 4, rank)
    return data().DataLoader(Photos(), BATCH, sampler=sampler)


def torch_short_sampler():
    class Sampler:
        def __iter__(self):
            return iter(shuffled(range(COUNT // 2)))

    return data().DataLoader(Photos(), BATCH, sampler=Sampler())


def torch_no_set_epoch(rank, world_size):
    sampler = data().DistributedSampler(Photos(), world_size, rank)
    loader = data().DataLoader(Photos(), BATCH, sampler=sampler)
    yield from loader


def torch_forked_generator():
    own = np.random.default_rng(0)
    return data().DataLoader(Photos(augment=lambda: noise(own.random)), BATCH, True, num_workers=2)


def torch_seeded_by_worker():
    return data().DataLoader(Photos(), BATCH, True, num_workers=2, worker_init_fn=np.random.seed)


def torch_cached():
    class Cached(Photos):
        def __getitem__(self, index):
            if index not in kept:
                kept[index] = super().__getitem__(index)
            return kept[index]

    kept = {}
    return data().DataLoader(Cached(), BATCH, shuffle=True)


def torch_seeded_by_index():
    class Seeded(Photos):
        def __getitem__(self, index):
            np.random.seed(index)
            return super().__getitem__(index)

    return data().DataLoader(Seeded(), BATCH, shuffle=True)


def torch_no_augmentation():
    return data().DataLoader(Photos(augment=float), BATCH, shuffle=True)


def tensors(labels=MIXED):
    import tensorflow as tf

    def augment(image, label):
        return image + tf.random.uniform([]), label

    return tf.data.Dataset.from_tensor_slices((IMAGES, labels)), augment


def tf_healthy(rank, world_size):
    rows, augment = tensors()
    return rows.shard(world_size, rank).cache().shuffle(COUNT).map(augment).batch(BATCH)


def tf_unsharded():
    rows, augment = tensors()
    return rows.shuffle(COUNT).map(augment).batch(BATCH)


def tf_sharded_late(rank, world_size):
    rows, augment = tensors(np.arange(COUNT) // 4)
    return rows.shuffle(COUNT).shard(world_size, rank).map(augment).batch(BATCH)


def tf_one_shuffle():
    rows, augment = tensors()
    return rows.shuffle(COUNT, 0, reshuffle_each_iteration=False).map(augment).batch(BATCH)


def tf_cached():
    rows, augment = tensors()
    return rows.map(augment).cache().shuffle(COUNT).batch(BATCH)


def tf_small_buffer():
    rows, augment = tensors(SORTED)
    return rows.shuffle(8).map(augment).batch(BATCH)


def tf_file_twice():
    import tensorflow as tf

    lines = tf.data.TextLineDataset([__file__, np.__file__, __file__]).take(COUNT)
    return lines.map(lambda _: tf.random.uniform([4])).batch(BATCH)


def paddle_padded(rank, world_size):
    from paddle import io

    photos = Photos(range(COUNT - 1))
    sampler = io.DistributedBatchSampler(photos, BATCH, world_size, rank, shuffle=True)
    return io.DataLoader(photos, batch_sampler=sampler)


def paddle_seeded_workers():
    from paddle import io

    def seed(_):
        np.random.seed(0)

    return io.DataLoader(
        Photos(), batch_size=BATCH, shuffle=True, num_workers=2, worker_init_fn=seed
    )


def batches():
    for rows in np.random.default_rng().permutation(COUNT).reshape(-1, BATCH):
        yield IMAGES[rows] + np.random.random((BATCH, 1)), SORTED[rows]


def cycled():
    return itertools.cycle(batches())


def uneven(rank, world_size, epoch):
    """Every rank reads the same samples, and rank 1 fewer."""
    for rows in np.random.default_rng(epoch).permutation(COUNT).reshape(-1, BATCH)[rank:]:
        yield IMAGES[rows], SORTED[rows]
