"""A user's loader, in real rank processes."""

import json
from itertools import pairwise
from pathlib import Path

import pytest

import feedbench
from tests.support.paths import LOADERS

pytestmark = pytest.mark.slow

PLAIN = LOADERS / "plain.py"
FRAMEWORKS = LOADERS / "with_frameworks.py"


def test_a_function_is_given_what_it_declares(tmp_path):
    result = feedbench.run(
        f"{PLAIN}:tells:size=224",
        gpus=2,
        epochs=2,
        step_time=0.001,
        seed=7,
        data="s3://bucket/x*",
        set={"size": 1, "out": str(tmp_path)},
    )
    given = json.loads((tmp_path / "1-1.json").read_text())
    assert given == {
        "rank": 1,
        "world_size": 2,
        "epoch": 1,
        "workers": result.scenario.workers,
        "seed": 7,
        "out": str(tmp_path),
        "batch_size": 5,
        "size": 224,
        "data": "s3://bucket/x*",
        "variables": ["1", "2", "1", "1", "2"],
    }
    assert len(list(tmp_path.iterdir())) == 4
    assert (result.scenario.batch_size, result.scenario.settings["size"]) == (5, 224)
    assert result.metrics.samples == 2 * 2 * 3 * 5


def test_a_shared_feed_is_one_loader_with_a_batch_for_each_gpu():
    result = feedbench.run(f"{PLAIN}:ten", gpus=4, feed="shared", epochs=2, step_time=0.001)
    assert result.series.steps.samples == [16, 16, 8] * 2


def test_the_host_is_held_to_one_step_ahead_of_the_device(tmp_path):
    feedbench.run(f"{PLAIN}:stamps", epochs=1, step_time=0.05, set={"out": str(tmp_path / "t")})
    asked = [float(line) for line in (tmp_path / "t").read_text().split()]
    assert len(asked) == 20
    assert all(at - asked[0] >= 0.05 * (batch - 1) for batch, at in enumerate(asked))


def test_the_default_step_is_scaled_to_the_batch_and_says_so():
    scenario = feedbench.run(f"{PLAIN}:no_parameters", epochs=1).scenario
    assert scenario.step_time == pytest.approx(0.195 * 3 / 64)
    assert scenario.step_time_source.startswith("assumed")
    assert scenario.host_share == 0.1


def test_every_metric_is_measured():
    result = feedbench.run(f"{PLAIN}:ten", step_time=0.002, steps=10)
    unmeasured = [name for name, value in result.to_dict()["metrics"].items() if value is None]
    assert unmeasured == [
        "peak_device_memory_bytes",
        "cached_step_s",
        "loader_cost_s",
        "device_utilization",
        *("tokens", "tokens_per_s", "padding_fraction"),  # It has no text,
        *("requests_per_sample", "request_bytes_per_sample"),  # and reads from no store.
        *("request_s", "request_wait_s_per_sample"),
    ]
    assert result.scenario.host_share == 0
    assert all(before <= after for before, after in pairwise(result.series.steps.time_s))


def test_a_module_is_found_from_the_working_folder(command):
    assert command("run", "plain:ten", "--epochs", 1).result["metrics"]["samples"] == 40


@pytest.mark.parametrize("name", ["json.py", "my loader.v2.py", "package/loader.py"])
def test_a_file_of_any_name_imports_its_neighbours(tmp_path, name):
    file = tmp_path / "my project" / name
    file.parent.mkdir(parents=True)
    (file.parent / "helper.py").write_text("ROWS = [[1, 2, 3]] * 2")
    if "/" in name:
        (file.parent / "__init__.py").touch()
    source = "from .helper import ROWS" if "/" in name else "from helper import ROWS"
    file.write_text(f"\ufeff{source}\r\ndef build():\r\n    return ROWS\r\n")
    assert feedbench.run(f"{file}:build", epochs=1, step_time=0).metrics.samples == 6


def test_a_bare_distributed_sampler_shards_and_reshuffles(tmp_path):
    target = f"{FRAMEWORKS}:distributed"
    result = feedbench.run(target, gpus=2, epochs=2, step_time=0.001, set={"out": str(tmp_path)})
    first, second = ([*map(int, Path(tmp_path, f"{r}.txt").read_text().split())] for r in (0, 1))
    assert sorted(first[:16] + second[:16]) == sorted(first[16:] + second[16:]) == [*range(32)]
    assert first[:16] != first[16:]
    assert "torch" in result.environment.frameworks
    assert result.metrics.baseline_memory_bytes > 100 * 2**20


@pytest.mark.parametrize("function", ["tensorflow", "paddle_reader"])
def test_other_frameworks_loaders_are_counted(function):
    result = feedbench.run(f"{FRAMEWORKS}:{function}", epochs=2, step_time=0.001)
    assert result.metrics.samples == 84


@pytest.mark.parametrize(
    ("function", "code"), [("opaque", "assumed-batch-size"), ("slow_to_start", "unsteady")]
)
def test_what_cannot_be_known_is_said(function, code):
    result = feedbench.run(f"{PLAIN}:{function}", epochs=1, step_time=0.08)
    assert code in [finding.code for finding in result.findings]
