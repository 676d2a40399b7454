"""A user's loader that waits more than it computes, so a busy host changes little."""

import time


def fetch(index, delay):
    time.sleep(delay)
    return index


def build(batch_size=4, delay=0.004):
    for start in range(0, 16 * batch_size, batch_size):
        yield {"id": [fetch(index, delay) for index in range(start, start + batch_size)]}
