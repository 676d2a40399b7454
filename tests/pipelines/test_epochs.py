"""How FastLoader moves from epoch to epoch, and what its state says of that."""

import copy
import json
import pickle
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

from feedbench import FastLoader, UsageError
from tests.support import saved_states, stores


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    files = {f"{index % 2}/{index:02}.jpg": stores.jpeg(index) for index in range(21)}
    return stores.write_files(tmp_path_factory.mktemp("photos"), files)


@pytest.fixture
def make(folder):
    return lambda **options: FastLoader(folder, **{"batch_size": 4, "size": 8} | options)


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


@pytest.fixture
def epochs(make):
    loader = make()
    return [loader.set_epoch(epoch) or ids(loader) for epoch in range(4)]


def test_each_pass_is_the_next_epoch(make, epochs):
    loader = make()
    assert [ids(loader) for _ in range(3)] == epochs[:3] != [epochs[0]] * 3
    loader.set_epoch(1)
    assert [ids(loader), ids(loader)] == epochs[1:3]


def test_a_pass_that_is_cut_short_counts_as_an_epoch(make, epochs):
    loader = make()
    assert [ids(islice(loader, 3)) for _ in range(3)] == [each[:3] for each in epochs[:3]]


def test_a_look_at_one_batch_costs_no_epoch(make, epochs):
    loader = make()
    kept_open = iter(loader)
    next(kept_open)
    for epoch in range(3):
        next(iter(loader))
        assert ids(loader) == epochs[epoch]


def test_a_look_inside_the_loop_changes_nothing(make, epochs):
    loader = make()
    for step, _ in enumerate(loader, 1):
        if step == 3:
            next(iter(loader))
        assert (loader.state_dict()["epoch"], loader.state_dict()["step"]) == (0, step)
    assert ids(loader) == epochs[1]


def test_a_loop_on_first_batches_gets_new_ones(make):
    loader = make()
    assert len({tuple(next(iter(loader))["id"]) for _ in range(10)}) == 8


@pytest.mark.parametrize("step", [2, 5])
def test_a_look_does_not_undo_a_resume(make, epochs, step):
    loader = make()
    loader.load_state_dict(state := loader.state_dict() | {"epoch": 1, "step": step})
    for _ in range(4):
        next(iter(loader))
    assert loader.state_dict() == state
    assert [ids(loader), ids(loader)] == [epochs[1][step:], epochs[2]]


def test_a_longer_look_is_undone_by_set_epoch(make, epochs):
    loader = make()
    loader.load_state_dict(loader.state_dict() | {"epoch": 1, "step": 2})
    list(islice(loader, 3))
    loader.set_epoch(1)
    assert ids(loader) == epochs[1][2:]


@pytest.mark.parametrize("done", [0, 1, 5, 6, 7, 12])
def test_a_resume_needs_no_set_epoch(make, epochs, done):
    first, second = make(), make()
    list(islice(first.repeat(), done))
    second.load_state_dict(first.state_dict())
    assert ids(islice(second.repeat(), 24 - done)) == [b for each in epochs for b in each][done:]


@pytest.mark.parametrize("asked", [6, 7])
def test_a_state_from_after_an_epoch_gives_no_empty_pass(make, epochs, asked):
    first, second = make(), make()
    list(islice(first, asked))
    second.load_state_dict(first.state_dict())
    assert ids(second) == epochs[1]


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copy_goes_on_from_the_same_place(folder, epochs, monkeypatch, copied):
    monkeypatch.chdir(folder.parent)
    loader = FastLoader(folder.name, batch_size=4, size=8, transform=np.invert, prefetch=2)
    loader.load_state_dict(loader.state_dict() | {"epoch": 1, "step": 2})
    monkeypatch.chdir(folder)
    other = copied(loader)
    np.testing.assert_equal(batches := list(other), list(loader))
    assert ids(batches) == epochs[1][2:]


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("world_size", [1, 2])
def test_drop_last_leaves_full_batches_and_no_sample_out_for_ever(
    folder, tmp_path, world_size, streams
):
    data = stores.sorted_parquet(tmp_path, 21, classes=1) if streams else folder
    options = {"batch_size": 4, "size": 8, "world_size": world_size, "drop_last": True}
    ranks = [FastLoader(data, rank=rank, **options) for rank in range(world_size)]
    epochs = [np.array([ids(rank) for rank in ranks]) for _ in range(8)]
    assert {each.shape for each in epochs} == {(world_size, len(ranks[0]), 4)}
    assert len(ranks[0]) == 21 // (4 * world_size)
    assert all(len(np.unique(each)) == each.size for each in epochs)
    assert len(np.unique(epochs)) == 21


def test_drop_last_that_leaves_nothing_is_refused(make):
    with pytest.raises(UsageError, match="drop_last leaves no batch"):
        make(batch_size=22, drop_last=True)


@pytest.mark.parametrize("samples", [17, 18, 19])
def test_no_rank_ends_on_a_batch_of_one(make, samples):
    batches = [b for rank in (0, 1) for b in ids(make(rank=rank, world_size=2, samples=samples))]
    assert len(batches) == 6 and min(map(len, batches)) == 2
    assert sorted(each for batch in batches for each in batch) == [*range(samples)]


SAVED = json.loads(Path(__file__).with_name("saved_states.json").read_text())


@pytest.mark.parametrize("version", SAVED)
@pytest.mark.parametrize("case", saved_states.CASES)
def test_a_stored_state_resumes_with_the_batches_that_were_left(tmp_path, version, case):
    state, left = SAVED[version][case]
    (loader := saved_states.loader(case, tmp_path)).load_state_dict(state)
    assert ids(islice(loader, 2)) == left[:2]
    (again := saved_states.loader(case, tmp_path)).load_state_dict(loader.state_dict())
    assert ids(islice(again, saved_states.STEPS - 2)) == left[2:]


def test_a_state_from_ranks_that_all_read_everything_is_shared_out(make, epochs):
    state = {"epoch": 1, "step": 2, "samples": 21, "world_size": 1, "batch_size": 4, "seed": 0}
    left = []
    for rank in (0, 1):
        (loader := make(rank=rank, world_size=2)).load_state_dict(state)
        left += [each for batch in ids(loader) for each in batch]
    assert sorted(left) == sorted(each for batch in epochs[1][2:] for each in batch)
