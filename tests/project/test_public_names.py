"""The package's public names."""

import importlib
import pickle

import cloudpickle
import pytest

import feedbench

NAMES = ("run", "compare", "diagnose", "profile", "tune")


@pytest.mark.parametrize("name", NAMES)
def test_a_command_is_its_function_even_after_its_folder_is_imported(name):
    entry = importlib.import_module(f"feedbench.commands.{name}.entry")
    assert getattr(feedbench, name) is getattr(entry, name)


def test_a_function_that_uses_the_package_can_be_sent_to_another_process():
    """As Ray, Dask and submitit send a notebook's functions."""
    assert pickle.loads(cloudpickle.dumps(lambda: feedbench.Result))() is feedbench.Result
