"""Stores that throttle, refuse to list, send slowly, or hold odd keys."""

import time
from datetime import timedelta

import pytest

from feedbench import FastLoader, UsageError
from feedbench.datasets.errors import StoreError
from feedbench.datasets.stores import locations, remote
from tests.support import stores, strict_store
from tests.support.stores import inspected, jpeg, warnings_of
from tools import object_store

pytestmark = pytest.mark.slow


@pytest.fixture
def store(monkeypatch):
    with strict_store.serving() as started:
        for name, value in object_store.variables(started.server_port).items():
            monkeypatch.setenv(name, value)
        yield started


@pytest.fixture
def shard(tmp_path):
    return (stores.parquet_images(tmp_path) / "train-00000-of-00002.parquet").read_bytes()


def listing(url):
    found = locations.find(locations.admitted(url)[0])
    return [path.decode().removeprefix("s3://data/") for path in found.paths], found.remarks


def test_training_outlasts_seconds_of_throttling(store):
    store.objects = {f"photos/a/{index}.jpg": jpeg(index) for index in range(3)}
    loader = FastLoader("s3://data/photos")
    store.throttled_until = time.monotonic() + 5
    [batch] = loader
    assert sorted(batch["id"]) == [0, 1, 2]


def test_a_listing_goes_on_from_where_it_was_throttled(store, monkeypatch):
    monkeypatch.setitem(remote._RETRY, "max_retries", 0)
    monkeypatch.setattr(remote, "_PAGE", 3)
    store.objects = {f"a/{index:02}.jpg": b"x" for index in range(11)}
    store.page, store.fails_listing_at = 3, 2
    assert listing("s3://data/a")[0] == sorted(store.objects)
    assert store.fails_listing_at is None


def test_only_silence_ends_a_download(store, monkeypatch):
    assert remote._CLIENT["timeout"] >= timedelta(hours=1)
    monkeypatch.setitem(remote._CLIENT, "read_timeout", timedelta(seconds=0.5))
    monkeypatch.setitem(remote._RETRY, "max_retries", 0)
    monkeypatch.setattr(remote, "PATIENCE_S", 0)
    store.objects, store.pause_s = {"a": bytes(2**15)}, 0.05
    url = remote.admit("s3://data/a")[0].encode()
    assert remote.get(url) == store.objects["a"]
    store.pause_s = 2
    with pytest.raises(StoreError, match="did not answer in time"):
        remote.get(url)


def test_a_signed_url_of_one_shard_is_read(store, shard):
    store.objects, store.may_list = {"train-00000-of-00004.parquet": shard}, None
    found = inspected(f"{store.url}/data/train-00000-of-00004.parquet?signature=abc")
    assert (found.samples, found.missing_shards) == (5, [])
    with pytest.raises(UsageError, match=r"access was refused.*may have expired"):
        inspected(f"{store.url}/data/other.parquet?signature=abc")


@pytest.mark.parametrize("folder", ["", "shards/"])
@pytest.mark.parametrize("count", [2, 40])
@pytest.mark.parametrize("may_list", [None, ""])
def test_braces_need_no_right_to_list(store, shard, folder, count, may_list):
    store.objects = {f"{folder}a-{index:02}.parquet": shard for index in range(count)}
    store.may_list = may_list
    found = inspected(f"s3://data/{folder}a-{{00..{count:02}}}.parquet")
    assert found.samples == 5 * count
    assert found.missing_shards == [f"s3://data/{folder}a-{count:02}.parquet"]
    assert "" not in store.listed


def test_a_right_to_list_one_folder_is_enough(store):
    store.objects = {f"sets/val/{name}/1.jpg": jpeg(0) for name in ("ant", "bee")}
    store.may_list = "sets/val/"
    assert FastLoader("s3://data/sets/val").classes == ["ant", "bee"]
    with pytest.raises(UsageError, match="access was refused"):
        inspected("s3://data/other-{0..3}.tar")


def test_splits_in_a_store_are_kept_in_step(store):
    names = "train/ant", "train/bee", "val/bee"
    store.objects = {f"{name}/1.jpg": jpeg(0) for name in names}
    [batch] = FastLoader("s3://data/val")
    assert batch["label"].tolist() == [1]


@pytest.mark.parametrize("key", ["refs%2Fconvert%2Fparquet/a b/0.parquet", "a b/c%2Fd.parquet"])
def test_an_escaped_slash_stays_escaped(store, shard, key):
    store.objects = {key: shard}
    assert inspected(f"{store.url}/data/{key.replace(' ', '%20')}").samples == 5


@pytest.mark.parametrize("odd", ["p/logs//x.txt", "p/cat//x.txt", "p//x.txt", "p/z/y//x/w.txt"])
@pytest.mark.parametrize("page", [2, 1000])
def test_a_key_with_two_slashes_loses_no_other(store, monkeypatch, odd, page):
    monkeypatch.setattr(remote, "_PAGE", page)
    photos = [f"p/{name}/{index}.jpg" for name in ("cat", "dog", "owl") for index in range(3)]
    store.objects, store.page = dict.fromkeys([*photos, odd], jpeg(0)), page
    assert listing("s3://data/p")[0] == photos
    assert odd in warnings_of(inspected("s3://data/p"))
