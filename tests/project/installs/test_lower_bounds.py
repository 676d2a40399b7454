"""The base install and the extras that read data, with each package at its lower bound."""

import json

import pytest

from feedbench.analysis.stats.student import critical_value
from tests.support import stores
from tests.support.environments import OLDEST_PYTHON, Environment, lower_bounds
from tests.support.repositories import HOLDER, QUICK, with_a_loader

pytestmark = pytest.mark.slow

EXTRAS = "data", "remote", "text", "video"
INSPECT_EACH = """
import json, sys
from feedbench.commands.inspect.entry import inspect

found = [inspect(path, lambda progress: None) for path in sys.argv[1:]]
print(json.dumps([[each.format, each.samples, each.bad_files] for each in found]))
"""


@pytest.fixture(scope="module")
def lowest(tmp_path_factory, wheel):
    # Pinned, since uv's `lowest-direct` quietly takes a later version if a bound does not install.
    made = Environment(tmp_path_factory.mktemp("lowest"), OLDEST_PYTHON, "pip")
    pins = [pin for extra in (None, *EXTRAS) for pin in lower_bounds(extra)]
    made.install(f"{wheel}[{','.join(EXTRAS)}]", *pins)
    return made


def test_run_measures_and_writes_its_page(lowest, tmp_path):
    done = lowest.feedbench("run", "plain.py:ten", *QUICK, "--html", page := tmp_path / "run.html")
    assert (done.status, done.result["metrics"]["samples"]) == (0, 120), done.output
    assert "peak memory" in done.output
    assert "peak memory" in page.read_text().lower()


def test_check_finds_a_regression(lowest, tmp_path):
    repo = with_a_loader(tmp_path)
    repo.write({"holder.py": HOLDER.format(mib=61)})
    done = lowest.feedbench("check", "loader.py:build", *QUICK, "--base=main", inside=repo.root)
    assert (done.status, done.result["outcome"]) == (1, "regression"), done.output


def test_every_format_is_read(lowest, tmp_path_factory, untidy):
    paths = [store(tmp_path_factory.mktemp(store.__name__)) for store in stores.STORES]
    *found, photos = json.loads(lowest.evaluate(INSPECT_EACH, *paths, untidy))
    assert found == [[kind, stores.COUNT, []] for kind, _ in stores.STORES.values()]
    assert photos[1:] == [12, []]


def test_a_store_is_read(lowest, s3, tmp_path):
    url = s3.holding(stores.jsonl(tmp_path))
    tokens = sum(len(stores.token_ids(index)) for index in range(stores.COUNT))
    assert lowest.feedbench("inspect", url).result["tokens"] == tokens
    assert "there is no bucket" in lowest.feedbench("inspect", "s3://wrong/a").output


def test_intervals_are_as_wide_as_with_the_pinned_versions(lowest):
    script = "from feedbench.analysis.stats.student import *; print(critical_value(2.5, 0.025))"
    assert float(lowest.evaluate(script)) == pytest.approx(critical_value(2.5, 0.025))
