"""The models of real steps, in each framework."""

import json
import subprocess
import sys

import pytest

from tests.support.paths import SUPPORT

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("framework", ["torch", "tensorflow", "paddle"])
def test_every_model_learns_and_the_gpu_paths_run(framework, tmp_path):
    probe = [sys.executable, SUPPORT / "model_probe.py", framework, tmp_path]
    done = subprocess.run(probe, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    losses = json.loads(done.stdout.splitlines()[-1])
    assert [name for name, each in losses.items() if not each[-1] < each[0]] == []
