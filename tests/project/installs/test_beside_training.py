"""What the base install does to an environment that is already used for training."""

import re

import pytest

from tests.support.environments import OLDEST_PYTHON, Environment
from tests.support.paths import ROOT

pytestmark = pytest.mark.slow

# What torch, TensorFlow and their usual companions brought in the summer of 2023.
OLDER = """
click==8.1.3 filelock==3.12.2 importlib-metadata==6.7.0 jinja2==3.1.2 mpmath==1.3.0 numpy==1.24.4
packaging==23.1 platformdirs==3.8.0 protobuf==3.20.3 psutil==5.9.5 pydantic==1.10.9 pyyaml==6.0
rich==13.3.5 typing-extensions==4.5.0
""".split()


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize("numpy", ["1.24.4", "1.26.4"])
def test_beside_an_old_numpy_no_package_changes(tmp_path, wheel, numpy, installer):
    # torch needs SymPy, which allows no mpmath from 1.4 on.
    environment = Environment(tmp_path, OLDEST_PYTHON, f"numpy=={numpy}", "sympy==1.14.0")
    assert environment.replaced_by(installer, wheel) == set()


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_plain_install_upgrades_only_what_the_docs_list(tmp_path, wheel, installer):
    page = (ROOT / "docs/installing.md").read_text()
    table = page.split("| May be upgraded |")[1].split("\n\n")[0]
    listed = re.findall(r"`(.*?)`", " ".join(re.findall(r"^\| (.*?) \|", table, re.MULTILINE)))
    environment = Environment(tmp_path, OLDEST_PYTHON, *OLDER)
    assert environment.replaced_by(installer, wheel) <= set(listed)


def test_an_install_under_constraints_changes_nothing_and_runs(tmp_path, wheel):
    environment = Environment(tmp_path / "venv", OLDEST_PYTHON, *OLDER)
    (kept := tmp_path / "kept.txt").write_text("\n".join(OLDER))
    assert environment.replaced_by("pip", "--constraint", kept, wheel) == set()
    done = environment.feedbench("run", "plain.py:ten", "--epochs=1", "--step-time=0.001")
    assert (done.status, done.result["metrics"]["samples"]) == (0, 40)
