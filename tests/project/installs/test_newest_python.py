"""The base install on Python 3.14, where multiprocessing starts workers by forkserver.

To add a case, put its loader in `support/loaders/default_workers.py` and call `newest.feedbench`.
"""

import pytest

from feedbench.analysis.stats.student import critical_value
from tests.support import stores
from tests.support.environments import Environment

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def newest(tmp_path_factory, wheel):
    made = Environment(tmp_path_factory.mktemp("newest"), "3.14", "pip")
    made.install(wheel)
    script = "import multiprocessing; print(multiprocessing.get_start_method())"
    assert made.evaluate(script).strip() == "forkserver"
    return made


def test_run_measures_a_pool_of_workers(newest):
    done = newest.feedbench("run", "default_workers.py:pool", "--epochs=2", "--step-time=0.001")
    assert (done.status, done.result["metrics"]["samples"]) == (0, 256), done.output
    assert done.result["environment"]["python"].startswith("3.14.")


def test_diagnose_finds_that_a_pools_ranks_share_their_samples(newest):
    words = "default_workers.py:pool_without_sharding", "--gpus=2", "--epochs=2", "--step-time=0.02"
    done = newest.feedbench("diagnose", *words)
    assert done.result["status"] == "ok", done.output
    assert "256 samples, but only 128 distinct" in done.finding("duplicates")["message"]


def test_tokenizers_gives_the_same_ids_since_its_new_interface(newest, tmp_path):
    newest.install("tokenizers>=1", "pillow", "simplejpeg")
    script = """
import sys
from feedbench.datasets.codecs.tokens import encode
print([ids.tolist() for ids in encode(sys.argv[2:], sys.argv[1])])
"""
    rows, tokenizer = range(stores.COUNT), stores.jsonl(tmp_path) / "tokenizer.json"
    printed = newest.evaluate(script, tokenizer, *map(stores.document, rows))
    assert printed.strip() == str([*map(stores.token_ids, rows)])


def test_intervals_are_as_wide_with_the_newest_mpmath(newest):
    """SymPy holds it back wherever torch is installed, as it is for the other tests."""
    script = "from feedbench.analysis.stats.student import *; print(critical_value(2.5, 0.025))"
    assert float(newest.evaluate(script)) == pytest.approx(critical_value(2.5, 0.025))
