"""A Paddle reader, whose samples are made in another process."""

import numpy as np
import paddle
from work import Fetch, Warp, step


def samples():
    while True:
        yield Warp()(Fetch()(np.zeros(3))), 0


reader = paddle.batch(paddle.reader.multiprocess_reader([samples], use_pipe=False), 4)
for _ in reader():
    step()
