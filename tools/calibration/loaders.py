"""Loaders whose pace and size are known by construction."""

import itertools
import mmap
import multiprocessing
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

Batches = Iterator[dict[str, Any]]


def paced(seconds: float = 0.0, rank: int = 0, world_size: int = 1) -> Batches:
    image = np.zeros((8, 3, 32, 32), np.float32)
    for start in itertools.count(8 * rank, 8 * world_size):
        batch = {"id": np.arange(start, start + 8), "image": image}
        if seconds:
            time.sleep(seconds)
        yield batch


def crowded(processes: int) -> Batches:
    """With its rank, so many processes."""
    for _ in range(processes - 1):
        multiprocessing.get_context("fork").Process(target=_stay, args=[False], daemon=True).start()
    return paced(0.02)


def _stay(busy: bool) -> None:
    """A busy process keeps taking and freeing memory."""
    while True:
        held = b"x" * (2**22 * busy)
        time.sleep(0.5)
        del held
        time.sleep(0.5)


def spiking(seconds: float, spikes: int, processes: int, log: str) -> Batches:
    """Holds 300 MiB for `seconds`, at moments that no tick can follow, and notes for how long."""
    batches, moments = crowded(processes), np.random.default_rng()
    for _ in range(spikes):
        yield from itertools.islice(batches, int(moments.integers(15, 30)))
        time.sleep(moments.uniform(0, 0.1))
        with mmap.mmap(-1, 300 * 2**20, mmap.MAP_PRIVATE | mmap.MAP_POPULATE):
            began = time.monotonic()
            time.sleep(seconds)
            held_s = time.monotonic() - began
        with open(log, "a") as file:
            print(held_s, file=file)
    yield from itertools.islice(batches, 10)


def sharing(processes: int, mib: int, writes_after_s: int = 0) -> Batches:
    """Its processes share `mib`. After a while, if one is given, each copies 2 MiB a second."""
    array, fork = np.ones(mib * 2**20, np.uint8), multiprocessing.get_context("fork")
    for _ in range(processes - 1):
        fork.Process(target=_share, args=[array, writes_after_s], daemon=True).start()
    yield from paced(0.02)


def _share(array: np.ndarray, writes_after_s: int) -> None:
    if writes_after_s:
        time.sleep(writes_after_s)
        for part in np.array_split(array, array.nbytes >> 19)[:64]:  # 32 MiB, if none stops it.
            part += 1
            time.sleep(0.25)
    _stay(busy=not writes_after_s)
