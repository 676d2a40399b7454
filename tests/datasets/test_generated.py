"""Generated data, and the cache that keeps it."""

import threading
import time

import numpy as np
import pytest

import feedbench
from feedbench.datasets import cache
from feedbench.datasets.codecs import images
from feedbench.datasets.generators import photos
from tests.support import stores
from tests.support.paths import LOADERS


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDBENCH_CACHE", str(tmp_path / "cache"))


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


@pytest.mark.slow
def test_a_loader_that_requires_data_gets_the_default():
    result = feedbench.run(f"{LOADERS}/plain.py:needs_data", workload="voxels", epochs=1)
    assert result.status == "ok"
    assert result.scenario.data == str(cache.cache_folder() / "voxels-v1")
