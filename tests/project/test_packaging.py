import importlib.machinery
import subprocess
import sys
import tomllib

import pytest

from tests.support.paths import ROOT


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
