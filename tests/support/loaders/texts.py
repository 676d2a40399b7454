"""Loaders of tokens."""

import numpy as np


def padded():
    mask = np.arange(8) < np.array([8, 8, 6, 2])[:, None]
    return [{"input_ids": mask * 7, "attention_mask": mask}] * 10


class _Windows:
    def __init__(self, path):
        self.tokens, self.rng = np.memmap(path, np.uint16, "r"), np.random.default_rng()

    def __iter__(self):
        for _ in range(300):
            starts = self.rng.integers(len(self.tokens) - 1024, size=12)
            yield np.stack([self.tokens[at : at + 1024] for at in starts]).astype(np.int64)


def mapped(data):
    """As nanoGPT reads, but with one map for the whole run."""
    return _Windows(data)
