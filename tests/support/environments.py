"""Fresh virtual environments, into which feedbench is installed as a user would install it."""

import json
import os
import shutil
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from tests.support.paths import LOADERS, ROOT
from tests.support.prerequisites import lacking
from tests.support.processes import Outcome

OLDEST_PYTHON = "3.11"  # The only one that NumPy 1.24 and the lower bounds have wheels for.


class Environment:
    """One that holds `packages`. Making it needs that Python and a package index."""

    def __init__(self, root, python, *packages):
        self.root, self.python = root, root / "bin/python"
        chosen = sys.executable if sys.version.startswith(f"{python}.") else python
        made = _run(find_uv_bin(), "venv", "--no-python-downloads", "--python", chosen, root)
        if made.returncode:
            lacking(f"needs python{python} on PATH: {made.stderr}")
        if (filled := self._uv("install", *packages)).returncode:
            lacking(f"needs a package index that has {' '.join(packages)}: {filled.stderr}")

    def install(self, *words):
        _succeeded(self._uv("install", "--only-binary", ":all:", *words))

    def versions(self):
        listed = json.loads(_succeeded(self._uv("list", "--format", "json")))
        return {canonicalize_name(each["name"]): each["version"] for each in listed}

    def replaced_by(self, installer, *words):
        """Install with pip or uv, and name the packages whose versions that changed."""
        before = self.versions()
        if installer == "uv":
            self.install(*words)
        else:
            pip = sys.executable, "-m", "pip", "--python", self.python
            _succeeded(_run(*pip, "install", "--no-compile", *words))
        after = self.versions()
        assert "feedbench" in after
        return {name for name, version in before.items() if after.get(name) != version}

    def feedbench(self, *words, inside=LOADERS):
        """Like the `command` fixture, with this environment's own `feedbench`."""
        saved = self.root / "result.json"
        saved.unlink(missing_ok=True)
        done = _run(self.root / "bin/feedbench", words[0], "--json", saved, *words[1:], cwd=inside)
        output = done.stdout + done.stderr
        assert "Traceback" not in output, output
        result = json.loads(saved.read_text()) if saved.exists() else None
        return Outcome(done.returncode, output, result)

    def evaluate(self, script, *words):
        """What a script prints."""
        return _succeeded(_run(self.python, "-c", script, *words, cwd=self.root))

    def _uv(self, command, *words):
        return _run(find_uv_bin(), "pip", command, "--python", self.python, *words)


def build_wheel(folder):
    """From the sdist of a copy of the checkout, so that a file that either leaves out is missed."""
    skipped = shutil.ignore_patterns(".*", "*.egg-info", "__pycache__", "build", "dist")
    source = shutil.copytree(ROOT, folder / "source", symlinks=True, ignore=skipped)
    _succeeded(_run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, source))
    [wheel] = folder.glob("*.whl")
    return wheel


def lower_bounds(extra=None):
    """A pin at the lowest version of each package that the base install, or that extra, names."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    listed = project["optional-dependencies"][extra] if extra else project["dependencies"]
    pins = []
    for needed in map(Requirement, listed):
        if needed.name == "feedbench" or (needed.marker and not needed.marker.evaluate()):
            continue
        lowest = [each.version for each in needed.specifier if each.operator == ">="]
        if not lowest:
            pytest.fail(f"{needed} has no lower bound in pyproject.toml")
        pins.append(f"{needed.name}=={lowest[0]}")
    return pins


def _run(*words, cwd=None):
    # With the first, the checkout could stand in for what was installed. With the second, every
    # process would compile NumPy again.
    dropped = "PYTHONPATH", "PYTHONDONTWRITEBYTECODE"
    variables = {name: value for name, value in os.environ.items() if name not in dropped}
    return subprocess.run(
        list(map(str, words)), cwd=cwd, env=variables, capture_output=True, text=True, timeout=900
    )


def _succeeded(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
