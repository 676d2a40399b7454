import importlib.machinery
import os
import subprocess
import sys
import tomllib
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


def test_the_datasets_folder_does_not_hide_an_installed_package(tmp_path):
    (tmp_path / "datasets").mkdir()
    (tmp_path / "datasets/__init__.py").touch()
    found = importlib.machinery.PathFinder.find_spec("datasets", [str(ROOT), str(tmp_path)])
    assert found.origin == str(tmp_path / "datasets/__init__.py")


def test_the_base_install_needs_no_framework_and_no_opencv():
    required = " ".join(
        tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    )
    assert not [name for name in ("torch", "tensorflow", "paddle", "opencv") if name in required]


@pytest.mark.slow
def test_a_rank_imports_next_to_nothing():
    script = "import sys, feedbench.measure.rank.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "msgspec", "rich", "psutil", "typer"} & set(loaded)
