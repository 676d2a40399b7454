"""Whole commands on a real S3 server and on emulated storage: what they count, show and hide."""

import csv
import subprocess

import pytest

import feedbench
from tests.support import stores
from tests.support.paths import LOADERS
from tests.support.processes import FEEDBENCH
from tests.support.stores import COUNT, jpeg, write_files

pytestmark = pytest.mark.slow

QUICK = "--epochs=2", "--step-time=0.001", "--batch-size=2"
SECRET = "5ecre7"


@pytest.fixture
def photos(tmp_path):
    return write_files(tmp_path / "photos", {f"{index}.jpg": jpeg(0) for index in range(COUNT)})


@pytest.mark.parametrize("reader", ["fast", "torch", "paddle"])
def test_ranks_and_their_workers_request_each_file_once_an_epoch(command, s3, photos, reader):
    done = command("run", reader, "--data", s3.holding(photos), "--workers=2", *QUICK)
    metrics = done.result["metrics"]
    assert (done.status, metrics["samples"]) == (0, 2 * COUNT), done.output
    assert metrics["requests_per_sample"] == 1
    assert metrics["request_bytes_per_sample"] == len(jpeg(0))
    assert sum(line.startswith(b"GET") and b"/8.jpg" in line for line in s3.requests) == 2


def test_a_store_that_fails_in_a_rank_is_the_runs_cause(command, s3, photos):
    url, s3.target, s3.throttled = s3.holding(photos), b"/8.jpg", 1000
    done = command("run", "fast", "--data", url, *QUICK)
    assert done.status == 3
    assert "8.jpg: the store is throttling" in done.finding("store-error")["message"]


@pytest.mark.parametrize(("loader", "requests"), [("by_urllib", 1), ("lists_only", None)])
def test_a_users_requests_are_counted_where_they_can_be_seen(command, s3, photos, loader, requests):
    url, s3.delay_s = s3.holding(photos).replace("s3:/", s3.endpoint), 0.02
    done = command("run", f"fetching.py:{loader}", "--data", url, *QUICK)
    metrics = done.result["metrics"]
    assert (done.status, metrics["requests_per_sample"]) == (0, requests), done.output
    if requests:
        assert 0 < metrics["request_bytes_per_sample"] - len(jpeg(0)) < 1000  # Its headers.
        assert metrics["request_wait_s_per_sample"] >= 0.02


@pytest.mark.parametrize(
    "words",
    [
        "run fast --data {url} {quick} --html page.html",
        "run fast --data {absent} {quick}",
        "run {loaders}/fetching.py:quotes_its_url --data {url} {quick} --html page.html",
        "compare fast:data={url} fast:data={url},prefetch=2 {quick} --rounds=1 --html a --csv b",
        "inspect {url}",
        "watch --html page.html -- true {url}",
    ],
)
def test_a_signed_urls_secret_is_sent_and_never_shown(s3, tmp_path, words):
    (data := tmp_path / "data").mkdir()
    url = s3.holding(stores.arrow_images(data) / "data-00000-of-00001.arrow", data)
    url = url.replace("s3:/", s3.endpoint) + f"?se=2030&key={SECRET}"
    values = {"url": url, "absent": url.replace(".arrow", ".tar"), "quick": " ".join(QUICK)}
    name, *rest = words.format(loaders=LOADERS, **values).split()
    (out := tmp_path / "out").mkdir()
    line = [*FEEDBENCH, name, "--verbose", "--json=result.json", *rest]
    done = subprocess.run(line, cwd=out, capture_output=True, text=True)
    assert done.returncode == (2 if "absent" in words else 3 if "quotes" in words else 0), done
    assert SECRET not in "".join(
        [done.stdout, done.stderr, *(f.read_text() for f in out.iterdir())]
    )
    assert all(SECRET.encode() in request for request in s3.requests)


def test_emulated_storage_is_paid_for_and_named_in_every_output(command, photos, tmp_path):
    costs, files = "latency=20ms,bandwidth=1MB/s", [tmp_path / "page.html", tmp_path / "table.csv"]
    targets = "fast", f"fast:storage={costs}"
    outputs = "--html", files[0], "--csv", files[1]
    done = command("compare", *targets, "--data", photos, "--rounds=1", *QUICK, *outputs)
    disk, slow = sorted(done.result["results"], key=lambda each: bool(each["scenario"]["storage"]))
    assert (disk["metrics"]["request_s"], disk["environment"]["storage"]["emulated"]) == (
        None,
        None,
    )
    assert slow["metrics"]["request_s"] >= 0.02 + len(jpeg(0)) / 1e6
    assert slow["environment"]["storage"]["emulated"].startswith(costs)
    assert "emulated storage" in done.output and "emulated storage" in files[0].read_text()
    assert {row["storage"] for row in csv.DictReader(files[1].open())} == {"", costs}


def test_shards_and_a_cache_spare_the_requests_that_files_make(photos, tmp_path):
    tar = stores.write_tar(tmp_path / "a.tar", {f"{index}.jpg": jpeg(0) for index in range(COUNT)})
    cases = [("fast", photos), ("fast", tar), ("fast:cache=decoded", photos)]
    options = {"storage": "s3", "epochs": 1, "step_time": 0}
    runs = [feedbench.run(target, data=data, **options) for target, data in cases]
    assert [each.metrics.requests_per_sample for each in runs] == [1, 1 / COUNT, None]


def test_tune_raises_the_requests_in_flight(command, photos):
    target = "fast:in_flight=1,storage=latency=20ms"
    sizes = "--batch-size=8", "--step-time=0.04", "--samples=2000", "--workers=1"
    done = command("tune", target, "--data", photos, *sizes, "--budget=20")
    assert done.result["best"]["changes"].get("in_flight", 0) >= 4, done.output
    assert "emulated" in done.output
