"""The contracts in pyproject.toml notice a wrong import, in the two linked folders too."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.paths import ROOT

pytestmark = pytest.mark.slow


def lint_imports(root):
    done = subprocess.run(
        [Path(sys.executable).with_name("lint-imports"), "--no-cache"],
        cwd=root,
        env=os.environ | {"COLUMNS": "200"},
        capture_output=True,
        text=True,
    )
    return done.returncode, done.stdout + done.stderr


@pytest.fixture
def tree(tmp_path):
    skipped = shutil.ignore_patterns("__pycache__")
    for folder in ("feedbench", "datasets", "pipelines", "benchmarks"):
        shutil.copytree(ROOT / folder, tmp_path / folder, symlinks=True, ignore=skipped)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("file", "imported", "contract"),
    [
        ("feedbench/analysis/speed.py", "feedbench.history.suite", "Imports point down"),
        ("feedbench/system/procfs.py", "feedbench.analysis.speed", "Imports point down"),
        ("feedbench/model/units.py", "feedbench.system.procfs", "Imports point down"),
        (
            "feedbench/commands/watch/view.py",
            "feedbench.commands.check.entry",
            "Commands are independent",
        ),
        ("feedbench/commands/run/entry.py", "feedbench.cli.app", "Imports point down"),
        ("pipelines/task.py", "feedbench.measure.launch", "Imports point down"),
        ("datasets/formats/tar.py", "feedbench.pipelines.task", "Imports point down"),
        (
            "feedbench/commands/check/entry.py",
            "feedbench.commands.run.command",
            "Commands are independent",
        ),
        (
            "feedbench/commands/run/entry.py",
            "feedbench.commands.doctor.findings",
            "Commands are independent",
        ),
        ("feedbench/report/html.py", "feedbench.measure.launch", "reports measure nothing"),
        ("feedbench/measure/rank/main.py", "feedbench.pipelines.task", "the loader contract"),
        (
            "feedbench/measure/rank/main.py",
            "feedbench.measure.supervisor.sampling.sampler",
            "the other processes",
        ),
        ("feedbench/probes/draws.py", "torch", "import a framework"),
        ("feedbench/frameworks/keras.py", "feedbench.probes.draws", "Imports point down"),
        ("benchmarks/reference.py", "tensorflow", "import a framework"),
        ("datasets/codecs/images.py", "torch", "import a framework"),
        (
            "feedbench/commands/run/entry.py",
            "feedbench.pipelines.readers.paddle",
            "import a framework",
        ),
        ("pipelines/readers/fast/loader.py", "torch", "needs no framework"),
    ],
)
def test_a_wrong_import_breaks_its_contract(tree, file, imported, contract):
    with (tree / file).open("a") as source:
        source.write(f"import {imported}\n")
    status, output = lint_imports(tree)
    assert status == 1 and f"{contract} BROKEN" in output, output
