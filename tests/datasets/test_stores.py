"""Reading from a real S3 server, over S3's protocol and plain HTTP, and its failures."""

import shutil
from datetime import timedelta
from functools import partial

import numpy as np
import pytest

import feedbench
from feedbench import UsageError
from feedbench.datasets.errors import StoreError
from feedbench.datasets.formats import shards
from feedbench.datasets.stores import remote
from tests.support import stores
from tests.support.stores import COUNT, inspected, jpeg, write_files

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]

ON_DISK_ONLY = ("lmdb", "npz", "hdf5")
STREAMED = [store for store, (kind, _) in stores.STORES.items() if kind not in ON_DISK_ONLY]


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    waits = dict.fromkeys(("init_backoff", "max_backoff"), timedelta(milliseconds=2))
    monkeypatch.setitem(remote._RETRY, "backoff", waits)
    monkeypatch.setattr(remote, "PATIENCE_S", 0.2)


def plain_tar(root):
    members = {}
    for index in range(COUNT):
        members |= {f"{index}.jpg": jpeg(index), f"{index}.cls": b"%d" % index}
    return stores.write_tar(root / "a.tar", members)


def delivered(loader):
    """Each field of each sample, in the order of their ids."""
    rows = [
        {name: values[row] for name, values in batch.items()}
        for batch in loader
        for row in range(len(batch["id"]))
    ]
    return sorted(rows, key=lambda row: row["id"])


@pytest.mark.parametrize("store", [*STREAMED, plain_tar], ids=lambda store: store.__name__)
def test_a_store_gives_the_batches_that_a_disk_does(s3, tmp_path, store):
    url = s3.holding(path := store(tmp_path), tmp_path)
    here, there = inspected(path), inspected(url)
    for name in ("format", "samples", "class_names", "boxes", "tokens", "frames", "bad_files"):
        assert getattr(there, name) == getattr(here, name), name
    load = partial(feedbench.FastLoader, workload=here.workloads[-1], batch_size=1)
    np.testing.assert_equal(delivered(load(url)), delivered(load(path)))


@pytest.mark.parametrize("store", [stores.tars, stores.parquet_images, stores.audio_manifest])
def test_a_web_server_and_googles_protocol_give_the_same(s3, tmp_path, monkeypatch, store):
    path = store(tmp_path)
    path = path / "train-{00000..00001}-of-00002.parquet" if path.is_dir() else path
    url = s3.holding(path, tmp_path)
    monkeypatch.setenv("GOOGLE_BASE_URL", s3.endpoint)
    monkeypatch.setenv("GOOGLE_SKIP_SIGNATURE", "true")
    for other in (url.replace("s3:/", s3.endpoint), url.replace("s3:", "gs:")):
        found = inspected(other)
        assert (found.samples, found.bad_files) == (COUNT, [])


def test_a_listing_is_paged(s3, tmp_path):
    write_files(tmp_path, {f"{index % 2}/{index}.png": b"" for index in range(1100)})
    loader = feedbench.FastLoader(s3.holding(tmp_path), batch_size=1)
    assert (len(loader), loader.classes) == (1100, ["0", "1"])
    assert sum(b"continuation-token" in line for line in s3.requests) == 1


def test_a_shard_is_streamed_in_blocks_and_never_copied(s3, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "BLOCK_BYTES", 3 * len(jpeg(0)))
    url = s3.holding(plain_tar(tmp_path), tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(scratch := tmp_path / "scratch"))
    scratch.mkdir()
    loader = feedbench.FastLoader(url)
    s3.requests.clear()
    assert [row["label"] for row in delivered(loader)] == [*range(COUNT)]
    assert 2 < len(s3.requests) < COUNT
    assert sum(each.stat().st_size for each in scratch.rglob("*") if each.is_file()) < len(jpeg(0))


@pytest.mark.parametrize("in_flight", [1, 4])
def test_in_flight_is_how_many_requests_are_under_way(s3, tmp_path, in_flight):
    url = s3.holding(write_files(tmp_path, {f"{index}.jpg": jpeg(0) for index in range(12)}))
    loader = feedbench.FastLoader(url, in_flight=in_flight, workers=1)
    s3.delay_s, s3.most_at_once = 0.1, 0
    assert len(delivered(loader)) == 12
    assert s3.most_at_once == in_flight


@pytest.mark.parametrize("fault", ["throttled", "cut"])
@pytest.mark.parametrize("store", [plain_tar, stores.tars, stores.parquet_images])
def test_a_passing_fault_loses_and_doubles_nothing(s3, tmp_path, store, fault):
    loader = feedbench.FastLoader(s3.holding(path := store(tmp_path), tmp_path))
    s3.cut_after = 1500
    setattr(s3, fault, 3)
    np.testing.assert_equal(delivered(loader), delivered(feedbench.FastLoader(path)))
    assert getattr(s3, fault) == 0


@pytest.mark.parametrize(
    ("fault", "words"), [("throttled", "throttling.*SlowDown"), ("cut", "connection was cut")]
)
def test_a_lasting_fault_gets_its_cause_after_its_retries(s3, tmp_path, fault, words):
    loader = feedbench.FastLoader(s3.holding(plain_tar(tmp_path), tmp_path), skip_bad=True)
    s3.cut_after = 1500
    setattr(s3, fault, 1000)
    with pytest.raises(StoreError, match=rf"a\.tar: .*{words}"):
        list(loader)
    assert 1000 - getattr(s3, fault) > 1 + remote._RETRY["max_retries"]


@pytest.mark.parametrize(
    ("url", "variables", "words"),
    [
        ("s3://wrong/a", {}, "there is no bucket 'wrong'"),
        ("s3://data/absent", {}, "s3://data/absent does not exist"),
        ("s3://data/a", {"AWS_SECRET_ACCESS_KEY": "wrong"}, "refused.*AWS_SECRET_ACCESS_KEY"),
        ("ftp://data/a", {}, "expected a path, or a URL of s3://"),
    ],
)
def test_a_wrong_place_or_key_gets_its_cause(s3, monkeypatch, url, variables, words):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(UsageError, match=words):
        inspected(url)
    assert len(s3.requests) <= 3


def test_a_pattern_names_near_and_missing_objects(s3, tmp_path):
    url = s3.holding(stores.tars(tmp_path), tmp_path)
    with pytest.raises(UsageError, match=r"matches no object.*shard-000\.tgz"):
        inspected(url.replace("shard-{000..001}.tgz", "shard-*.tar"))
    [missing] = inspected(url.replace("001}", "002}")).missing_shards
    assert missing == url.replace("{000..001}", "002")


def test_a_bad_or_absent_object_is_named(s3, damaged):
    (damaged / "m.csv").write_text("image\ngood0.jpg\ntruncated.jpg\nempty.jpg\ngone.jpg")
    found = inspected(url := s3.holding(damaged / "m.csv", damaged))
    assert found.samples == 1
    assert [fault.partition(": ")[0] for fault in found.bad_files] == [
        url.replace("m.csv", f"{name}.jpg") for name in ("truncated", "empty", "gone")
    ]


def test_a_format_that_needs_a_disk_says_so(s3, tmp_path):
    with pytest.raises(UsageError, match="LMDB, which is read only from a disk"):
        inspected(s3.holding(stores.lmdb_images(tmp_path)))


def test_a_manifest_here_may_name_objects_there(s3, tmp_path):
    manifest = stores.audio_manifest(tmp_path / "data")
    url = s3.holding(manifest.parent)
    shutil.rmtree(manifest.parent / "yes")
    assert inspected(manifest, root=url).samples == COUNT
