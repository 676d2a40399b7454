"""Validates first, and saves in each way that a script can as it ends."""

import atexit
import signal
import sys
from pathlib import Path

import torch
from torch.utils.data import DataLoader
from work import Fetch, Warp, step


class Photos:
    def __init__(self, *transforms):
        self.transforms = transforms

    def __len__(self):
        return 4000

    def __getitem__(self, index):
        sample = torch.full((8,), index)
        for transform in self.transforms:
            sample = transform(sample)
        return sample


def save(*_):
    Path(sys.argv[1]).write_text("overwritten")


if __name__ == "__main__":
    atexit.register(save)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, save)
    held_out = DataLoader(Photos(), batch_size=2000)
    photos = Photos(Fetch(), Warp())
    batches = DataLoader(photos, 4, True, num_workers=1, multiprocessing_context=sys.argv[2])
    try:
        for _ in held_out:
            pass
        for _ in batches:
            step()
    finally:
        save()
