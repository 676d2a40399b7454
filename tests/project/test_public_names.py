"""Each command of the Python API is both a public function and a folder."""

import pickle
import subprocess
import sys

import cloudpickle
import pytest

import feedbench

NAMES = ("run", "compare", "diagnose", "profile", "tune")
SCRIPT = """
import importlib, sys
import feedbench

for name in sys.argv[1:]:
    importlib.import_module(f"feedbench.{name}")
from feedbench import compare, diagnose, profile, run, tune

for function in (run, compare, diagnose, profile, tune):
    name = function.__name__
    own = getattr(sys.modules[f"feedbench.{name}.entry"], name)
    assert function is own and getattr(feedbench, name) is own, name
"""


@pytest.mark.slow
@pytest.mark.parametrize("first", [(), NAMES, NAMES[::-1]], ids=",".join)
def test_the_names_stay_functions_whichever_folder_is_imported_first(first):
    subprocess.run([sys.executable, "-c", SCRIPT, *first], check=True)


def test_a_function_that_uses_the_package_can_be_sent_to_another_process():
    """As Ray, Dask and submitit send a notebook's functions."""
    assert pickle.loads(cloudpickle.dumps(lambda: feedbench.Result))() is feedbench.Result
