import os
import subprocess
import sys
import zipfile

import pytest

import feedbench
from tests.support.paths import LOADERS, ROOT


@pytest.mark.slow
def test_a_wheel_built_from_the_sdist_runs_outside_the_checkout(tmp_path, wheel):
    site = tmp_path / "site"
    zipfile.ZipFile(wheel).extractall(site)
    assert [path.name for path in site.iterdir() if path.suffix != ".dist-info"] == ["feedbench"]
    for folder in ("datasets", "pipelines"):
        assert len(list(site.glob(f"feedbench/{folder}/**/*.py"))) == len(
            list(ROOT.glob(f"{folder}/**/*.py"))
        )
    words = ["run", f"{LOADERS}/plain.py:ten", "--epochs=1", "--json=r.json", "--html=r.html"]
    variables = os.environ | {"PYTHONPATH": str(site)}
    subprocess.run(
        [sys.executable, "-m", "feedbench", *words], cwd=tmp_path, env=variables, check=True
    )
    result = feedbench.Result.load(tmp_path / "r.json")
    assert result.environment.feedbench_path == str(site / "feedbench")
