"""No loader object, and no framework."""

import os

import numpy as np
from work import Fetch, Warp, step

SIZE = int(os.environ.get("SIZE", 3))


def get_batch(split):
    return np.stack([Warp()(Fetch()(np.ones(SIZE))) for _ in range(4 if split == "train" else 1)])


print("site:", os.environ.get("OWN_SITE"))
for _ in range(int(os.environ.get("STEPS", 10**6))):
    get_batch("val")
    get_batch("train")
    step()
