"""Options that `feedbench.run` refuses before it starts a process."""

import sys

import pytest

import feedbench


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
