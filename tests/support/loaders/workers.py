"""Loaders whose faults are in their workers' memory. None needs a framework."""

import multiprocessing
import time

import numpy as np

kept = []


def _rewrite(array, go, pause_s):
    go.wait()
    for part in np.array_split(array, array.nbytes >> 22):
        part += 1
        time.sleep(pause_s)
    time.sleep(600)


def copies_on_write(workers=12, mib=256, pause_s=0.0):
    """After 100 batches, each forked worker rewrites the array, 4 MiB at a time."""
    fork = multiprocessing.get_context("fork")
    array, go = np.ones(mib << 20, np.uint8), fork.Event()
    for _ in range(workers):
        fork.Process(target=_rewrite, args=(array, go, pause_s), daemon=True).start()
    for index in range(3000):
        if index == 100:
            go.set()
        yield {"id": [index]}


def _leaky_batch(ids):
    kept.extend(bytearray(4096) for _ in ids)  # The allocating line.
    time.sleep(0.005)
    return {"id": np.array(ids)}


def leaking_pool(epoch, method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        for ids in np.random.default_rng(epoch).permutation(512).reshape(-1, 8):
            yield pool.apply(_leaky_batch, (ids.tolist(),))
