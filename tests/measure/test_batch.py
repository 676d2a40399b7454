"""What a rank reads from a batch: its size, its ids and its memory."""

from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest

from feedbench.frameworks.batches import Counter
from feedbench.measure.rank.pages import read_memory
from feedbench.model.recording import RecordSet
from feedbench.model.records import Delivery
from feedbench.probes.contents import Contents
from feedbench.probes.probe import Recorder, recorded
from feedbench.system import procfs

Pair = namedtuple("Pair", "x id")


@dataclass
class Record:
    x: np.ndarray


def zeros(*shape):
    return np.zeros(shape)


@pytest.mark.parametrize(
    ("batch", "declared", "samples"),
    [
        (zeros(5, 3), 8, 5),
        ({"id": [1, 2, 3], "points": zeros(900, 3)}, 8, 3),
        ({"meta": {"id": zeros(3)}, "points": zeros(900, 3)}, 8, 3),
        ({"x": zeros(5, 3), "names": list("abcde"), "epoch": 2}, 8, 5),
        ({"x": zeros(5, 3), "points": zeros(900, 3)}, 8, 8),
        ({"x": zeros(5, 3), "points": zeros(900, 3)}, None, None),
        ((zeros(5, 3), zeros(5)), 8, 5),
        ([zeros(5, 3), zeros(5)], 8, 5),
        ([zeros(5, 3), zeros(5, 3)], None, 5),
        ([zeros(8, 3)] * 3, 8, 8),
        ([zeros(2, 3), zeros(2)], 2, 2),
        ([zeros(1, 3), zeros(1)], 2, 1),
        ([zeros(5, 3)], 8, 5),
        ([zeros(5, 3), ("a",) * 5], 8, 5),
        ([zeros(224, 3)] * 8, 8, 8),
        ([zeros(224, 3)] * 5, 8, 5),
        ([(zeros(224, 3), 1)] * 2, 8, 2),
        ([{"id": 1, "x": zeros(9)}] * 5, None, 5),
        (["a", "b", "c"], 8, 3),
        (([zeros(3, 9, 9)] * 5, [{"boxes": zeros(7, 4)}] * 5), 8, 5),
        (((zeros(3, 9, 9),) * 5, ({"boxes": zeros(7, 4)},) * 5), 8, 5),
        (((zeros(5, 3), zeros(5, 9)), zeros(5)), 8, 5),
        (Pair(zeros(900), zeros(4)), 8, 4),
        (Record(zeros(6, 2)), 8, 6),
        (object(), 8, 8),
        ((zeros(3, 9),) * 8, 8, 8),
        ([zeros(3, 9)] * 7 + [None], 8, 8),
        ([zeros(9, 9, 3)] * 7 + [zeros(9, 9)], 8, 8),
        ({"tokens": [zeros(8)] * 128}, 8, 8),
        (([zeros(3, 9, 9)] * 8, [{"boxes": zeros(3, 4)}] * 8), 8, 8),
    ],
)
def test_samples_in_a_batch(batch, declared, samples):
    assert Counter("id").count(batch, declared) == samples


@pytest.mark.parametrize(
    ("batch", "samples", "is_unsure"),
    [
        ((zeros(128, 8), zeros(128, 8)), 8, False),
        ((zeros(4, 8, 3), zeros(8)), 8, False),
        ({"input_ids": zeros(1, 24), "position_ids": np.tile(np.arange(3), (1, 8))}, 8, False),
        ({"input_ids": zeros(900), "cu_seqlens": np.arange(9)}, 8, False),
        ({"input_ids": zeros(900), "cu_seqlens": np.arange(4)}, 3, False),
        (zeros(1, 1024), 8, True),
        ((zeros(40, 3), zeros(40)), 8, True),
        (None, 0, False),
        ([], 0, False),
        ({}, 0, False),
        ((None, None), 0, False),
        ((zeros(0, 3), zeros(0)), 0, False),
    ],
)
def test_the_loaders_own_size_is_preferred_to_a_leading_length(batch, samples, is_unsure):
    counter = Counter("id")
    assert (counter.count(batch, 8, is_own=True), counter.is_unsure) == (samples, is_unsure)


def test_a_short_last_batch_with_time_first():
    counter = Counter("id")
    assert [counter.count(zeros(128, rows), 8, is_own=True) for rows in (8, 3)] == [8, 3]


def test_another_field_can_hold_the_ids():
    assert Counter("key").count({"key": zeros(3), "x": zeros(900)}, 8) == 3


def test_a_mapped_batch_is_really_read(tmp_path):
    np.save(tmp_path / "rows.npy", np.ones((32, 2**20), np.uint8))
    batch = {"x": [np.load(tmp_path / "rows.npy", mmap_mode="r")]}
    before = procfs.counters("/proc/self/status")
    read_memory(batch)
    after = procfs.counters("/proc/self/status")
    assert sum(after[kind] - before[kind] for kind in ("RssFile", "RssShmem")) > 30 * 2**20


def test_a_short_last_batch_is_read_as_the_full_ones_were():
    counter = Counter("id")
    assert [counter.count([zeros(rows, 8)] * 3, 32) for rows in (32, 5)] == [32, 5]


@pytest.mark.parametrize(
    ("batch", "ids"),
    [
        ({"id": np.array([7, 9]), "x": np.eye(2)}, [7, 9]),
        ({"meta": {"id": ["a", "b"]}, "x": np.eye(2)}, ["a", "b"]),
        ([{"id": 7, "x": np.zeros(3)}, {"id": 9, "x": np.ones(5)}], [7, 9]),
        ((np.eye(2), np.zeros(2)), None),
        (([np.zeros(3), np.ones(5)], [{"box": [1.0]}, {"box": [2.0]}]), None),
    ],
)
def test_any_nest_gives_its_ids_and_tells_its_samples_apart(tmp_path, batch, ids):
    probe = Contents()
    probe.start(Recorder(tmp_path))
    probe.batch_delivered(0, batch, 2, "id")
    [found] = RecordSet(recorded(tmp_path)).of(Delivery)
    assert found.ids == ids
    assert len(set(zip(*found.digests.values(), strict=True))) == 2
