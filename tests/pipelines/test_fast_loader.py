"""The loader that users train with, and its decoded cache."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import feedbench
from feedbench.datasets import cache
from tests.support import stores


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDBENCH_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def folder(tmp_path):
    return stores.write_files(tmp_path / "data", {f"{i}.jpg": stores.jpeg(i) for i in range(9)})


def epoch(loader):
    return {
        int(i): image
        for batch in loader
        for i, image in zip(batch["id"], batch["image"], strict=True)
    }


def test_batches_that_are_kept_are_never_written_over(folder):
    loader = feedbench.FastLoader(folder, batch_size=1)
    kept = epoch(loader)
    copies = {sample: image.copy() for sample, image in kept.items()}
    loader.set_epoch(1)
    assert not np.array_equal(epoch(loader)[0], kept[0])
    assert len(loader) == len(kept) == 9
    assert all(np.array_equal(kept[sample], copies[sample]) for sample in kept)


def test_dropped_batches_are_used_again(folder):
    loader = feedbench.FastLoader(folder, batch_size=1, samples=40, workers=1)
    assert len({batch["image"].ctypes.data for batch in loader}) <= 6


def test_the_decoded_cache_follows_its_files(folder):
    before = epoch(feedbench.FastLoader(folder, cache="decoded"))
    (folder / "4.jpg").write_bytes(stores.jpeg(99))
    cached, plain = (
        epoch(feedbench.FastLoader(folder, cache=each)) for each in ("decoded", "none")
    )
    assert all(np.array_equal(cached[sample], plain[sample]) for sample in range(9))
    assert not np.array_equal(cached[4], before[4])
    assert len(list(cache.cache_folder().glob("decoded/*/data"))) == 1


def test_the_decoded_cache_refuses_to_fill_the_disk(folder, monkeypatch):
    monkeypatch.setattr(
        shutil, "disk_usage", lambda _: SimpleNamespace(total=2**40, free=2**30 + 999)
    )
    with pytest.raises(feedbench.UsageError, match=r"decoded cache needs .* Set FEEDBENCH_CACHE"):
        feedbench.FastLoader(folder, cache="decoded")
    assert not list(cache.cache_folder().rglob("data"))


def test_the_loader_names_or_skips_a_bad_file(damaged):
    with pytest.raises(ValueError, match=r"(truncated|empty|page)\.jpg: expected"):
        list(feedbench.FastLoader(damaged))
    with pytest.warns(match="3 items cannot be read"):
        assert len(epoch(feedbench.FastLoader(damaged, skip_bad=True))) == 4


def test_sorted_speech_comes_shortest_first(tmp_path):
    data = stores.audio_folder(tmp_path / "clips")
    loader = feedbench.FastLoader(data, workload="speech", batch_size=2, order="sorted")
    lengths = [int(length) for batch in loader for length in batch["spectrogram_length"]]
    assert lengths == [10 * tenths - 1 for tenths in range(1, 10)]


def decoded_caches():
    return {each.name for each in (cache.cache_folder() / "decoded").iterdir() if each.is_dir()}


@pytest.mark.parametrize("change", ["add", "remove", "rename"])
def test_a_change_of_files_removes_that_datasets_caches_and_no_others(folder, tmp_path, change):
    feedbench.FastLoader(shutil.copytree(folder, tmp_path / "another"), cache="decoded")
    feedbench.FastLoader(folder / "[0-4].jpg", cache="decoded")
    others = decoded_caches()
    for samples in (9, 4):
        feedbench.FastLoader(folder, cache="decoded", samples=samples)
    older = decoded_caches() - others
    assert len(older) == 2
    if change != "remove":
        shutil.copy(folder / "8.jpg", folder / "new.jpg")
    if change != "add":
        (folder / "8.jpg").unlink()
    feedbench.FastLoader(folder, cache="decoded")
    assert len(decoded_caches()) == 3
    assert others < decoded_caches() and not older & decoded_caches()
