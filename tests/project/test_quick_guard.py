"""The guard that keeps `make quick` quick, in a scratch project with a stand-in for torch."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.paths import ROOT

TESTS = """
import importlib, importlib.util, subprocess, sys
import pytest

@pytest.fixture(scope="module")
def started():
    subprocess.run([sys.executable, "-c", ""])

def test_git(): subprocess.run(["git", "--version"])
def test_looking_for_a_framework(): assert importlib.util.find_spec("torch")
def test_a_program(): subprocess.run([sys.executable, "-c", ""])
def test_a_program_in_a_fixture(started): pass
def test_a_framework(): importlib.import_module("torch")

@pytest.mark.slow
def test_marked():
    import torch
    subprocess.run([sys.executable, "-c", ""])

def test_a_framework_that_is_loaded(): import torch
"""


@pytest.mark.slow
def test_an_unmarked_test_that_starts_a_program_or_imports_a_framework_fails(tmp_path):
    (tmp_path / "pytest.ini").write_text("[pytest]\nmarkers = slow")
    (tmp_path / "torch.py").touch()
    (tmp_path / "test_inside.py").write_text(TESTS)
    (tmp_path / "test_on_top.py").write_text("import torch")
    words = "-p", "tests.support.quick_guard", "-rA", "--continue-on-collection-errors"
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *words],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    lines = re.findall(r"^(PASSED|FAILED|ERROR) (?:\S+::)?(\S+)", done.stdout, re.MULTILINE)
    assert {name: outcome for outcome, name in lines} == {
        "test_git": "PASSED",
        "test_looking_for_a_framework": "PASSED",
        "test_marked": "PASSED",
        "test_a_program": "FAILED",
        "test_a_program_in_a_fixture": "ERROR",
        "test_a_framework": "FAILED",
        "test_a_framework_that_is_loaded": "FAILED",
        "test_on_top.py": "ERROR",
    }, done.stdout + done.stderr
    assert "This imports torch. Mark the test with @pytest.mark.slow" in done.stdout
