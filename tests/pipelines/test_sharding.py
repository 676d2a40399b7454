"""Dealing an epoch's samples to the ranks."""

import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st

from feedbench.datasets.source import WINDOW_BYTES, Blocks
from feedbench.pipelines.sharding import Shard


@given(st.integers(1, 300), st.sampled_from([1, 2, 3, 4, 8]), st.integers(2, 64))
def test_sharding_drops_and_pads_nothing(samples, world_size, batch_size):
    assume(samples >= 2 * world_size or (samples >= world_size and batch_size > 2))
    shards = [Shard(samples, rank, world_size, batch_size, 0) for rank in range(world_size)]
    ranks = [shard.batches(epoch=1) for shard in shards]
    assert sorted(each for rank in ranks for batch in rank for each in batch) == [*range(samples)]
    assert [each for shard in shards for each in shard.consecutive_ids()] == [*range(samples)]
    assert {len(rank) for rank in ranks} == {-(-samples // (world_size * batch_size))}
    assert all(1 <= len(batch) <= batch_size for rank in ranks for batch in rank)


@st.composite
def streamed(draw):
    """The blocks of some shards, which may have to be read in order, and how they are read."""
    counts = draw(st.lists(st.integers(1, 30), min_size=1, max_size=12))
    sizes = np.array([draw(st.integers(1, WINDOW_BYTES // 2)) for _ in counts])
    streams = np.arange(len(counts)) // 3 if draw(st.booleans()) else None
    lengths = np.arange(sum(counts)) * 7 % 11 if draw(st.booleans()) else None
    blocks = Blocks(np.cumsum([0, *counts]), sizes, streams)
    return {"blocks": blocks, "lanes": draw(st.integers(1, 5)), "lengths": lengths}


@given(streamed(), st.integers(8, 300), st.integers(1, 4), st.integers(3, 16), st.booleans())
def test_lanes_of_blocks_share_each_sample_once(how, samples, world_size, batch_size, in_order):
    ids = []
    for rank in range(world_size):
        shard = Shard(samples, rank, world_size, batch_size, 0, is_sequential=in_order, **how)
        assert [len(batch) for batch in shard.batches(1)] == shard.batch_sizes()
        ids += [each for lane in range(shard.lanes) for each in shard.lane(1, lane)]
    assert sorted(ids) == [*range(samples)]


def test_a_stream_is_shuffled_among_a_window_of_blocks():
    blocks = Blocks(np.arange(0, 641, 10), np.full(64, WINDOW_BYTES // 8))
    first, second = (Shard(640, 0, 1, 8, 0, blocks=blocks).ids(epoch) // 10 for epoch in (0, 1))
    assert [len(set(window)) for window in first.reshape(8, 80)] == [8] * 8
    assert np.count_nonzero(np.diff(first)) > 500
    assert set(first[:80]) != set(second[:80])
