"""Faults for `diagnose`, each known by construction. None needs a framework."""

import ctypes
import multiprocessing
import os
import resource
import signal
import time

import numpy as np

libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
kept = []
memo = {}


def epoch_of(epoch, each=lambda index: None, length=2048, rank=0, world_size=1):
    order = np.random.default_rng(epoch).permutation(length)[rank::world_size]
    for start in range(0, len(order), 16):
        ids = order[start : start + 16]
        for index in ids.tolist():
            each(index)
        yield {"id": ids, "x": np.sqrt(ids[:, None] + np.arange(8.0)), "label": ids % 10}


def healthy(epoch, rank, world_size):
    return epoch_of(epoch, rank=rank, world_size=world_size)


def keep(index):
    kept.append(bytearray(1000))  # The allocating line.


def python_leak(epoch):
    return epoch_of(epoch, keep)


def native_leak_in_new_workers(epoch):
    def work(out):
        for batch in epoch_of(epoch, lambda _: ctypes.memset(libc.malloc(20_000), 1, 20_000)):
            out.put(batch)
        out.put(None)

    fork = multiprocessing.get_context("fork")
    out = fork.Queue(2)
    worker = fork.Process(target=work, args=(out,))
    worker.start()
    yield from iter(out.get, None)
    worker.join()


def remember(index):
    memo.setdefault(index, np.ones(30_000, np.uint8))


def cache(epoch):
    return epoch_of(epoch, remember)


class Long:
    def __init__(self, each):
        self.each = each

    def __len__(self):
        return 10**6 // 16

    def __iter__(self):
        for batch in epoch_of(0, self.each, 10**6):
            time.sleep(0.004)
            yield batch


def long_cache():
    return Long(remember)


def long_leak():
    return Long(keep)


def long_filling_buffer():
    buffer = []
    yield from Long(lambda index: buffer.append(np.ones(5000, np.uint8)))


def endless():
    while True:
        yield from epoch_of(0, length=256)


def open_files(epoch):
    return epoch_of(epoch, lambda index: index % 16 or os.open(os.devnull, os.O_RDONLY))


def unsharded(epoch):
    return epoch_of(epoch, length=256)


def stuck_worker():
    def decode():
        time.sleep(600)

    worker = multiprocessing.get_context("fork").Process(target=decode)
    worker.start()
    yield from epoch_of(0, length=64)
    worker.join()


def slow():
    def busy_decode(index):
        sum(range(20_000))

    return epoch_of(0, busy_decode, 512)


def fills_shm():
    for batch in epoch_of(0):
        with open(f"/dev/shm/part-{batch['id'][0]}", "wb") as file:
            file.write(bytes(2**20))
        yield batch


def holds(mib):
    for batch in epoch_of(0):
        if len(kept) < mib:
            kept.extend(np.ones(2**20, np.uint8) for _ in range(4))
        yield batch


def killed():
    yield from epoch_of(0, length=64)
    os.kill(os.getpid(), signal.SIGKILL)


def leaking_step(batch):
    kept.append(np.ones(160_000, np.uint8))


def own_descriptor_limit(epoch):
    resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
    return open_files(epoch)


class Unreadable(Exception):
    pass


def read_kept_file(_):
    if multiprocessing.parent_process() and not kept[-1].read():
        raise Unreadable("nothing is left")


def shares_a_file(workers=1):
    """Its worker fails on a file that was opened before the fork."""
    kept.append(open(__file__, "rb", buffering=0))  # noqa: SIM115
    with multiprocessing.get_context("fork").Pool(1) as pool:
        read = (lambda index: pool.apply(read_kept_file, (index,))) if workers else read_kept_file
        yield from epoch_of(0, read, 64)
