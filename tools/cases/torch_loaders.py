"""PyTorch loaders. cases.json says what is true of each."""

import ctypes
import functools
import mmap
import tempfile
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, DistributedSampler

Sample = dict[str, Any]
LEAK_CAP = 300 * 2**20  # A worker, for the machine's sake, if a run is far longer than listed.

libc = ctypes.CDLL(None)
libc.strdup.restype = ctypes.c_void_p


def read(row: int, width: int = 80) -> Any:
    """As a file would, a row always gives the same values, and no other row gives them."""
    return np.sin(np.arange(1, width + 1) * (row + 0.5)).astype(np.float32)


class Rows:
    def __init__(self, count: int) -> None:
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, row: int) -> Sample:
        return {"id": row, "x": torch.normal(torch.from_numpy(read(row)), 0.05)}


def forked(rows: Rows, batch_size: int, workers: int, persistent: bool = False) -> Any:
    return DataLoader(
        rows,
        batch_size,
        shuffle=True,
        num_workers=workers,
        persistent_workers=persistent and workers > 0,
        multiprocessing_context="fork" if workers else None,
    )


# Memory


class Headers(Rows):
    copied = 0

    def __getitem__(self, row: int) -> Sample:
        if self.copied < LEAK_CAP:
            libc.strdup(b"%1015d" % row)  # 1,024 bytes with its NUL and malloc's header.
            self.copied += 1024
        return super().__getitem__(row)


def strdup_in_short_lived_workers(batch_size: int = 100, workers: int = 2) -> Any:
    return forked(Headers(16_000), batch_size, workers)


class Statistics(Rows):
    def __init__(self, count: int) -> None:
        super().__init__(count)
        self.histograms: list[Any] = []

    def __getitem__(self, row: int) -> Sample:
        if len(self.histograms) * 12_000 < LEAK_CAP:
            self.histograms.append(np.full(1500, row, np.int64))
        return super().__getitem__(row)


def statistics_in_persistent_workers(batch_size: int = 24, workers: int = 3) -> Any:
    return forked(Statistics(3600), batch_size, workers, persistent=True)


@functools.lru_cache(maxsize=100_000)
def full_size(row: int) -> Any:
    return np.tile(read(row), 125)


class Memoised(Rows):
    def __getitem__(self, row: int) -> Sample:
        return {"id": row, "x": torch.normal(torch.from_numpy(full_size(row)[:80]), 0.05)}


def lru_cache_in_persistent_workers(batch_size: int = 20, workers: int = 2) -> Any:
    return forked(Memoised(3000), batch_size, workers, persistent=True)


class Captioned(Rows):
    def __init__(self, count: int) -> None:
        super().__init__(count)
        self.words = {row: [f"word {row} {at}" for at in range(260)] for row in range(count)}

    def __getitem__(self, row: int) -> Sample:
        return super().__getitem__(row) | {"letters": sum(map(len, self.words[row]))}


def captions_in_a_dict(batch_size: int = 30, workers: int = 3) -> Any:
    return forked(Captioned(6000), batch_size, workers)


# Failure


class Mapped(Rows):
    def __getitem__(self, row: int) -> Sample:
        if row == 1100:
            with tempfile.TemporaryFile() as shard:
                shard.truncate(8192)
                view = mmap.mmap(shard.fileno(), 8192)
                shard.truncate(0)  # As if another job were writing the shard anew.
                view.read()
        return super().__getitem__(row)


def shard_truncated_under_its_map(batch_size: int = 20, workers: int = 2) -> Any:
    return DataLoader(Mapped(1600), batch_size, num_workers=workers)


class Locked(Rows):
    def __init__(self, count: int) -> None:
        super().__init__(count)
        self.lock = threading.Lock()

    def __getitem__(self, row: int) -> Sample:
        if row == 450:
            with self.lock:
                return super().__getitem__(row)
        return super().__getitem__(row)


def lock_held_across_fork(batch_size: int = 10, workers: int = 2) -> Iterator[Sample]:
    rows = Locked(1000)
    context = "fork" if workers else None
    with rows.lock:
        batches = iter(
            DataLoader(rows, batch_size, num_workers=workers, multiprocessing_context=context)
        )
    yield from batches


# Healthy


def drops_the_last_batch(batch_size: int = 24, workers: int = 1) -> Any:
    rows = Rows(2411)
    sampler = DistributedSampler(rows, drop_last=True)
    return DataLoader(rows, batch_size, sampler=sampler, num_workers=workers, drop_last=True)


class Unaugmented(Rows):
    def __getitem__(self, row: int) -> Sample:
        return {"id": row, "x": read(row)}


def validation_in_file_order(batch_size: int = 40, workers: int = 2) -> Any:
    return DataLoader(Unaugmented(3010), batch_size, num_workers=workers)


def spawned_workers(batch_size: int = 32, workers: int = 1) -> Any:
    return DataLoader(
        Rows(4000),
        batch_size,
        shuffle=True,
        num_workers=workers,
        persistent_workers=workers > 0,
        multiprocessing_context="spawn" if workers else None,
    )
