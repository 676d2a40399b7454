"""What `feedbench.run` makes of its options, and those that it refuses."""

import sys

import pytest

import feedbench
from tests.support.paths import LOADERS


@pytest.mark.parametrize(
    "options", [{"gpu": 2}, {"gpus": "2"}, {"gpus": True}, {"cold": "no"}, {"set": {"a": [1]}}]
)
def test_bad_options_raise_in_python(options):
    with pytest.raises(feedbench.UsageError):
        feedbench.run("torch", **options)


def test_a_missing_framework_is_named(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: name != "paddle")
    with pytest.raises(feedbench.UsageError, match=r"pip install paddlepaddle$"):
        feedbench.run("paddle")


def test_a_package_that_only_the_format_needs_is_named(tmp_path, monkeypatch):
    (tmp_path / "data.h5").touch()
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(feedbench.UsageError, match=r"pip install h5py$"):
        feedbench.run("fast", data=tmp_path)


@pytest.mark.slow
def test_a_gpu_model_brings_its_published_step():
    options = {"gpu_model": "h100", "batch_size": 4, "epochs": 1}
    scenario = feedbench.run(f"{LOADERS}/plain.py:ten", **options).scenario
    assert scenario.step_time == pytest.approx(0.224 / 100)
    assert "scaled from 400 samples in 0.224 s, ResNet-50 on an H100" in scenario.step_time_source


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"workload": "video", "gpu_model": "a100"}, "no step of video .* only for h100"),
        ({"workload": "text", "gpu_model": "a100"}, "no step of text"),
        ({"gpu_model": "h100", "step_time": 0.1}, "give one of them"),
        ({"gpu_model": "h100", "device": "cpu"}, "is for emulation"),
    ],
)
def test_a_gpu_model_with_no_published_step_is_refused(options, words):
    with pytest.raises(feedbench.UsageError, match=words):
        feedbench.run("fast", **options)
