"""Paddle loaders. cases.json says what is true of each."""

import ctypes
from collections.abc import Iterator
from typing import Any

import numpy as np
import paddle

LEAK_CAP = 300 * 2**20  # A worker, for the machine's sake, if a run is far longer than listed.

libc = ctypes.CDLL(None)
libc.strdup.restype = ctypes.c_void_p


def load(row: int) -> dict[str, Any]:
    """A row's own values, with fresh noise."""
    x = np.sin(np.arange(1, 65) * (row + 0.5)) + np.random.default_rng().normal(0, 0.05, 64)
    return {"id": np.int64(row), "x": x.astype(np.float32)}


class Documents(paddle.io.Dataset):
    copied = 0

    def __len__(self) -> int:
        return 4200

    def __getitem__(self, row: int) -> dict[str, Any]:
        if self.copied < LEAK_CAP:
            libc.strdup(b"%19991d" % row)  # 20,000 bytes with its NUL and malloc's header.
            self.copied += 20_000
        return load(row)


def tokenizer_leaks_in_workers(batch_size: int = 28, workers: int = 2) -> Any:
    return paddle.io.DataLoader(
        Documents(), batch_size=batch_size, shuffle=True, num_workers=workers
    )


# Healthy


def decorated_reader(batch_size: int = 18) -> Any:
    def samples() -> Iterator[dict[str, Any]]:
        return map(load, range(3600))

    shuffled = paddle.reader.shuffle(samples, buf_size=900)
    return paddle.reader.buffered(paddle.batch(shuffled, batch_size), size=20)
