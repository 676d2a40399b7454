"""Only adapters know a framework's internals, and they patch each of them once."""

import ast
import json
import re
import subprocess
import sys
from collections import Counter

import pytest

from feedbench.frameworks.registry import ADAPTERS
from tests.support.paths import ROOT, SUPPORT

MODULES = "torch|torchvision|torchaudio|tensorflow|paddle|keras|tf_keras|jax"
# The whole string is a module or its folder, or some part of it is a dotted name inside one.
NAMES_A_MODULE = re.compile(rf"^({MODULES})/?$|(?<![\w./])({MODULES})[./][a-z_]")


def modules_named_in(source):
    tree = ast.parse(source)
    docstrings = {id(each.value) for each in ast.walk(tree) if isinstance(each, ast.Expr)}
    constants = [each for each in ast.walk(tree) if isinstance(each, ast.Constant)]
    texts = [each.value for each in constants if id(each) not in docstrings]
    return [text for text in texts if isinstance(text, str) and NAMES_A_MODULE.search(text)]


@pytest.mark.parametrize(
    "line",
    ['sys.modules["torch"]', 'A = "paddle.io"', 'A = f"{a} tensorflow.python"', '["keras/"]'],
)
def test_a_module_is_noticed_in_a_string(line):
    assert modules_named_in(line)


def test_no_string_outside_the_adapters_and_pipelines_names_a_frameworks_module():
    allowed = ROOT / "feedbench/frameworks", ROOT / "feedbench/pipelines"
    files = [*ROOT.glob("feedbench/**/*.py"), *ROOT.glob("feedbench/**/sitecustomize.txt")]
    files = [file for file in files if not any(map(file.is_relative_to, allowed))]
    found = {
        file: modules_named_in(file.read_text())
        for file in [*files, *ROOT.glob("datasets/**/*.py")]
    }
    assert len(found) > 200
    assert {str(file): names for file, names in found.items() if names} == {}


def test_no_two_patches_have_one_target():
    targets = Counter(patch[:2] for adapter in ADAPTERS.values() for patch in adapter.patches)
    assert set(targets.values()) == {1}


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["torch", "paddle", "tensorflow"])
def test_with_every_probe_on_each_patch_fits_the_real_framework_and_is_made_once(framework):
    output = subprocess.check_output([sys.executable, SUPPORT / "patches_probe.py", framework])
    made = json.loads(output)
    assert made == {f"{each.module}:{each.attribute}": 1 for each in ADAPTERS[framework].patches}
