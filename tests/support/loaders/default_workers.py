"""Loaders whose workers start by Python's default method, which is forkserver from 3.14."""

import multiprocessing

import numpy as np


def _batch(ids):
    return {"id": ids}


def pool(rank, world_size, epoch, batch_size=4):
    ids = np.random.default_rng(epoch).permutation(128)[rank::world_size]
    with multiprocessing.Pool(2) as workers:
        yield from workers.imap(_batch, ids.reshape(-1, batch_size))


def pool_without_sharding(epoch):
    return pool(0, 1, epoch)
