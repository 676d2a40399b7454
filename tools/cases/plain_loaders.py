"""Loaders with no framework. cases.json says what is true of each."""

import functools
import mmap
import os
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

Batch = dict[str, Any]
LEAK_CAP = 400 * 2**20  # For the machine's sake, if a run is far longer than the listed one.


def read(row: int, width: int = 96) -> Any:
    """As a file would, a row always gives the same values, and no other row gives them."""
    return np.sin(np.arange(1, width + 1) * (row + 0.5)).astype(np.float32)


def jitter(values: Any) -> Any:
    return values + np.random.default_rng().normal(0, 0.05, values.shape).astype(np.float32)


def collate(rows: Sequence[int]) -> Batch:
    return {"id": np.array(rows), "x": jitter(np.stack([read(row) for row in rows]))}


def order(count: int, seed: int, epoch: int) -> list[int]:
    return np.random.default_rng([epoch, seed, count]).permutation(count).tolist()


def split(rows: Sequence[int], size: int) -> list[Sequence[int]]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


# Memory

audit_log: list[bytes] = []
mappings: list[mmap.mmap] = []
decoded: dict[int, Any] = {}
handles: list[int] = []


def audits_every_record(seed: int, epoch: int, batch_size: int = 50) -> Iterator[Batch]:
    for rows in split(order(10_000, seed, epoch), batch_size):
        if len(audit_log) * 1024 < LEAK_CAP:
            # With its header, malloc's and its slot in the list, a line takes 1,032 bytes.
            audit_log.extend(b"%980d" % row for row in rows)
        yield collate(rows)


def rare_format_never_unmapped(
    rank: int, world_size: int, seed: int, epoch: int, batch_size: int = 20
) -> Iterator[Batch]:
    size = 200 * 1024
    for rows in split(order(6000, seed, epoch)[rank::world_size], batch_size):
        for row in rows:
            if row % 40 == 0 and len(mappings) * size < LEAK_CAP:
                mappings.append(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE))
                mappings[-1].write(b"\1" * size)
        yield collate(rows)


def memoises_in_a_dict(seed: int, epoch: int, batch_size: int = 25) -> Iterator[Batch]:
    for rows in split(order(5000, seed, epoch), batch_size):
        for row in rows:
            if row not in decoded:
                decoded[row] = np.tile(read(row), 60)
        yield {"id": np.array(rows), "x": jitter(np.stack([decoded[row][:96] for row in rows]))}


def videos_short_to_long(seed: int, epoch: int, batch_size: int = 6) -> Iterator[Batch]:
    def load(rows: Sequence[int]) -> Batch:
        batch = collate(rows)
        frames = 4 + max(rows) // 3
        return batch | {"video": np.tile(batch["x"][:, None], (1, frames, 32))}

    rows = sorted(order(720, seed, epoch), key=lambda row: row // 24)  # Shuffled within a bucket.
    ahead: deque[Future[Batch]] = deque()
    with ThreadPoolExecutor(1) as pool:
        for chunk in split(rows, batch_size):
            ahead.append(pool.submit(load, chunk))
            if len(ahead) > 3:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()


def never_closes_shards(seed: int, epoch: int, batch_size: int = 10) -> Iterator[Batch]:
    for shard in split(order(2400, seed, epoch), 40):
        if len(handles) < 900:  # Under the usual limit of 1,024.
            handles.append(os.open(__file__, os.O_RDONLY))
        yield from map(collate, split(shard, batch_size))


# Data


def ignores_its_rank(seed: int, epoch: int, batch_size: int = 20) -> Iterator[Batch]:
    for rows in split(order(900, seed, epoch), batch_size):
        yield collate(rows) | {"id": [f"train/{row:05}.jpg" for row in rows]}


def sharded_twice(
    rank: int, world_size: int, seed: int, epoch: int, batch_size: int = 25
) -> Iterator[Batch]:
    own = range(1800)[rank::world_size][rank::world_size]
    yield from map(collate, split([own[at] for at in order(len(own), seed, epoch)], batch_size))


def wraps_to_even_ranks(
    rank: int, world_size: int, seed: int, epoch: int, batch_size: int = 12
) -> Iterator[Batch]:
    rows = order(1438, seed, epoch)
    rows += rows[: -len(rows) % world_size]
    yield from map(collate, split(rows[rank::world_size], batch_size))


def augmentation_forgets_the_epoch(seed: int, epoch: int, batch_size: int = 30) -> Iterator[Batch]:
    for rows in split(order(1500, seed, epoch), batch_size):
        gains = [np.random.default_rng([seed, row]).uniform(0.5, 1.5, 96) for row in rows]
        yield {"id": np.array(rows), "x": np.stack([read(row) for row in rows]) * np.stack(gains)}


# Failure


def decompression_bomb(seed: int, epoch: int, batch_size: int = 20) -> Iterator[Batch]:
    for step, rows in enumerate(split(order(2000, seed, epoch), batch_size)):
        if step == 70:
            pixels = np.ones(600 * 2**20, np.uint8)
            time.sleep(3)  # As long as resizing it might take.
            del pixels
        yield collate(rows)


# Healthy


@functools.lru_cache(maxsize=48)
def recent_tile(row: int) -> Any:
    return np.tile(read(row), 700)


def small_lru_cache(seed: int, epoch: int, batch_size: int = 24) -> Iterator[Batch]:
    for rows in split(order(4800, seed, epoch), batch_size):
        tiles = np.stack([recent_tile(row)[:96] for row in rows])
        yield {"id": np.array(rows), "x": jitter(tiles)}


def token_budget(seed: int, epoch: int, tokens: int = 4000) -> Iterator[Batch]:
    def length(row: int) -> int:
        return 20 + row * 7919 % 380

    def padded(rows: list[int]) -> Batch:
        x = np.zeros((len(rows), max(map(length, rows))), np.float32)
        for line, row in zip(x, rows, strict=True):
            line[: length(row)] = read(row, length(row))
        return {"id": np.array(rows), "x": x, "length": np.array([length(row) for row in rows])}

    batches: list[list[int]] = [[]]
    for row in sorted(order(3000, seed, epoch), key=length):
        if (len(batches[-1]) + 1) * length(row) > tokens:
            batches.append([])
        batches[-1].append(row)
    for at in order(len(batches), seed, epoch):
        yield padded(batches[at])


def named_samples(
    rank: int, world_size: int, seed: int, epoch: int, batch_size: int = 14
) -> Iterator[list[Batch]]:
    for rows in split(order(2100, seed, epoch)[rank::world_size], batch_size):
        yield [
            {"id": f"speaker{row % 30}/take{row // 30}.flac", "x": jitter(read(row))}
            for row in rows
        ]


def shared_fields_without_ids(
    rank: int, world_size: int, seed: int, epoch: int, batch_size: int = 32
) -> Iterator[tuple[Any, ...]]:
    class_vectors = np.stack([read(10**6 + label, 64) for label in range(5)])
    for rows in split(order(2560, seed, epoch)[rank::world_size], batch_size):
        labels = np.array(rows) % 5
        yield collate(rows)["x"], np.ones((len(rows), 96), np.float32), class_vectors[labels]


def mixes_with_recent_batches(seed: int, epoch: int, batch_size: int = 16) -> Iterator[Batch]:
    pool: deque[Any] = deque(maxlen=9)
    for rows in split(order(3200, seed, epoch), batch_size):
        batch = collate(rows)
        pool.append(np.tile(batch["x"], (1, 512)))
        yield batch | {"x": 0.9 * batch["x"] + 0.1 * pool[0][0, :96]}
