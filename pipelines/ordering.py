"""Order samples that cannot be fully shuffled: those that are streamed, or batched by length."""

import numpy as np
from numpy.typing import NDArray

from feedbench.datasets.source import WINDOW_BYTES, Blocks

Ids = NDArray[np.int64]

BUCKETED_BATCHES = 50  # This many are sorted together, as by transformers' `group_by_length`.


def by_blocks(blocks: Blocks, samples: int, rng: np.random.Generator) -> tuple[Ids, Ids]:
    """Return the ids with whole blocks shuffled, and the bytes before each one's block."""
    stored, count = int(blocks.starts[-1]), len(blocks.sizes)
    repeats = np.arange(-(-samples // stored))[:, None]
    starts = (blocks.starts[:-1] + stored * repeats).ravel()
    starts = starts[starts < samples]
    numbers = np.arange(len(starts))
    streams = numbers
    if blocks.streams is not None:
        streams = numbers // count * (blocks.streams.max() + 1) + blocks.streams[numbers % count]
    order = np.argsort(rng.permutation(streams.max() + 1)[streams], kind="stable")
    lengths, sizes = np.diff(starts, append=samples)[order], blocks.sizes[order % count]
    ids = np.arange(samples) + np.repeat(starts[order] - (lengths.cumsum() - lengths), lengths)
    return ids, np.repeat(sizes.cumsum() - sizes, lengths)


def shuffle_cut_blocks(ids: Ids, bytes_before: Ids, cuts: Ids, rng: np.random.Generator) -> None:
    """Shuffle each block that two ranks share, or each would always get the same end of it."""
    for block in np.unique(bytes_before[cuts][bytes_before[cuts] == bytes_before[cuts - 1]]):
        rng.shuffle(ids[slice(*np.searchsorted(bytes_before, [block, block + 1]))])


def within_windows(ids: Ids, bytes_before: Ids, rng: np.random.Generator) -> Ids:
    """Shuffle the samples of as many blocks at a time as a reader holds."""
    windows = (bytes_before - bytes_before[:1]) // WINDOW_BYTES
    parts = np.split(ids, np.flatnonzero(np.diff(windows)) + 1)
    return np.concatenate([rng.permutation(part) for part in parts])


def by_length(lengths: Ids, batch_size: int, rng: np.random.Generator) -> Ids:
    """Return an order that puts similar lengths in each batch, with the batches shuffled."""
    pools, pooled = [np.arange(0)], BUCKETED_BATCHES * batch_size
    for first in range(0, len(lengths), pooled):
        ranked = first + np.argsort(lengths[first : first + pooled], kind="stable")
        whole = len(ranked) // batch_size * batch_size
        pools += [rng.permutation(ranked[:whole].reshape(-1, batch_size)).ravel(), ranked[whole:]]
    return np.concatenate(pools)
