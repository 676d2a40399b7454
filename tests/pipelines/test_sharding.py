"""Dealing an epoch's samples to the ranks."""

from hypothesis import assume, given
from hypothesis import strategies as st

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
