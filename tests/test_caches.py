"""Generated data, the decoded cache, and the loader that users train with."""

import shutil
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
import stores
from conftest import LOADERS

import feedbench
from feedbench.datasets import cache, images
from feedbench.datasets.generators import photos


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDBENCH_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def folder(tmp_path):
    return stores.write_files(tmp_path / "data", {f"{i}.jpg": stores.jpeg(i) for i in range(9)})


def test_two_runs_generate_once():
    calls = []

    def generate(folder):
        calls.append(folder)
        time.sleep(0.2)
        (folder / "a").write_text("x")

    threads = [threading.Thread(target=cache.generated, args=("set", generate)) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(calls) == 1


def test_an_interrupted_or_thinned_dataset_is_made_again():
    def interrupted(folder):
        (folder / "half").write_text("x")
        raise KeyboardInterrupt

    def whole(folder):
        stores.write_files(folder, {"a": "x", "b": "y"})

    with pytest.raises(KeyboardInterrupt):
        cache.generated("set", interrupted)
    (cache.generated("set", whole) / "a").unlink()
    assert sorted(file.name for file in cache.generated("set", whole).glob("[!.]*")) == ["a", "b"]


def test_generated_photos_match_imagenets_medians():
    files = [photos.photo(index) for index in range(64)]
    assert files[5] == photos.photo(5)
    assert np.median([np.prod(images.size(file)) for file in files]) == pytest.approx(
        187e3, rel=0.05
    )
    assert np.median([len(file) for file in files]) == pytest.approx(107e3, rel=0.15)


def test_a_loader_that_requires_data_gets_the_default():
    result = feedbench.run(f"{LOADERS}/plain.py:needs_data", workload="voxels", epochs=1)
    assert result.status == "ok"
    assert result.scenario.data == str(cache.cache_folder() / "voxels-v1")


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
