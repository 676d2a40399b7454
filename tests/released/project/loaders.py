"""A user's loaders, in plain Python so that they start quickly."""

import json
import random
import time
from pathlib import Path


def note(**facts):
    with open("calls.jsonl", "a") as calls:
        print(json.dumps(facts), file=calls)


def batches(ids, size, key="id"):
    return [{key: ids[start : start + size]} for start in range(0, len(ids), size)]


def sound(rank, world_size, epoch, batch_size=4):
    return batches(random.Random(epoch).sample(range(64), 64)[rank::world_size], batch_size)


def repeats(epoch):
    return sound(0, 2, epoch) * 2


def declares_all(rank, world_size, epoch, batch_size, workers, seed, data, samples, size=1, tag=""):
    note(**locals())
    ids = random.Random(epoch).sample(range(samples), samples)
    return batches(ids[rank::world_size], batch_size, "key")


def takes_any(**given):
    note(**given)
    return sound(0, 1, 0)


def reusable():
    class Epochs:
        def set_epoch(self, epoch):
            note(set_epoch=epoch)

        def __iter__(self):
            return iter(sound(0, 1, 0))

    note(called=True)
    return Epochs()


def paddle_reader():
    return lambda: iter([[(1.0, 0)] * 3] * 8)


def raises():
    raise RuntimeError("no such table")


def endless():
    while True:
        Path("started").touch()
        time.sleep(0.005)
        yield [0]
