"""A user's script with no framework and no loader object."""

import sys
import time


def get_batch():
    time.sleep(0.005)
    return {"id": [*range(int(sys.argv[1]))]}


for _step in range(10**6):
    batch = get_batch()
