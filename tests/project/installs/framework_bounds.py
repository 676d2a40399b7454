"""Each framework's reader and real step, at the lowest versions that its extra allows.

These download gigabytes. The file's name keeps them out of `make test`; `make bounds` runs them.
"""

import shutil

import pytest

from tests.support.environments import OLDEST_PYTHON, Environment, lower_bounds
from tests.support.paths import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("little_default_data")]

EXTRAS = {"fast": "fast", "torch": "torch", "tfdata": "tensorflow", "paddle": "paddle"}
SMALL = "--steps=8", "--samples=32", "--batch-size=2"


@pytest.fixture(scope="module", params=EXTRAS)
def reader(request):
    return request.param


@pytest.fixture(scope="module")
def lowest(tmp_path_factory, wheel, reader):
    extra = EXTRAS[reader]
    made = Environment(tmp_path_factory.mktemp(extra), OLDEST_PYTHON, "pip")
    needs = "--requirements", ROOT / "pyproject.toml", "--extra", extra
    made.install("--resolution=lowest-direct", *needs, *lower_bounds(extra))
    made.install("--no-deps", wheel)
    yield made
    shutil.rmtree(made.root)


@pytest.mark.parametrize("workload", ["classify", "detect", "segment", "speech", "voxels"])
def test_the_reader_delivers_batches(lowest, reader, workload):
    done = lowest.feedbench("run", reader, *SMALL, f"--workload={workload}", "--step-time=0.001")
    assert done.status == 0, done.output
    assert done.result["metrics"]["samples"] >= 16


def test_a_real_step_trains_on_the_cpu(lowest, reader, only_loopback):
    if reader == "fast":
        pytest.skip("its extra has no framework")
    done = lowest.feedbench("run", reader, *SMALL, "--device=cpu", "--gpus=2")
    assert done.status == 0, done.output
    assert done.result["training"]["replicas_agree"]
