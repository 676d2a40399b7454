"""Learn what another Python has installed. Runs in the command, and `main` in that Python."""

import importlib.metadata
import json
import os
import platform
import re
import shutil
import subprocess
import sysconfig
from itertools import chain
from typing import Any

from feedbench.measure.spec import Interpreter
from feedbench.model.errors import UsageError
from feedbench.pipelines import catalog
from feedbench.system import child
from feedbench.system.packages import packages
from feedbench.system.scratch import Scratch

_LIMIT_S = 60
# What feedbench itself needs to open data, and a training environment seldom has.
_LENDABLE = (*catalog.DATA_NEEDS, *catalog.INDEX_NEEDS, "h5py", "lmdb", "soxr")


def inspect_python(name: object) -> Interpreter:
    """Describe the Python that `--python` names: a program, or the folder of its environment."""
    if not isinstance(name, str | os.PathLike) or "\0" in str(name):
        raise UsageError(f"--python must be a path, not {name!r}")
    path = os.path.expanduser(name)
    found = shutil.which(os.path.join(path, "bin", "python") if os.path.isdir(path) else path)
    if not found:
        raise UsageError(f"--python {name} is neither a program nor a folder with bin/python")
    executable = os.path.abspath(found)  # Not resolved: a venv's Python is a link out of it.
    version = re.match(r"Python (\d+)\.(\d+)", _ask(name, args=[executable, "--version"]))
    if not version or (int(version[1]), int(version[2])) < (3, 11):
        what = version[0] if version else "not a Python"
        raise UsageError(f"--python {name} is {what}; feedbench needs Python 3.11 or newer")
    with Scratch() as scratch:
        python = executable, child.lend(scratch)
        answer = _ask(name, **child.popen_options(__name__, other_python=python))
    full_version, abi, installed, absent = json.loads(answer.splitlines()[-1])
    lent = {module: _paths_of(module) for module in _LENDABLE if module in absent and abi == _abi()}
    lacks = frozenset(module for module in absent if not lent.get(module))
    return Interpreter(executable, full_version, installed, lacks, tuple(chain(*lent.values())))


def _paths_of(module: str) -> set[str]:
    """Return the top-level paths of a module's package, with the libraries that its wheel has."""
    try:
        distribution = importlib.metadata.distribution(catalog.package_of(module))
    except importlib.metadata.PackageNotFoundError:
        return set()
    tops = {file.parts[0] for file in distribution.files or ()} - {"..", "__pycache__"}
    return {str(distribution.locate_file(top)) for top in tops}


def _abi() -> str:
    return sysconfig.get_config_var("SOABI")


def _ask(name: object, **popen: Any) -> str:
    try:
        done = subprocess.run(
            **popen,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_LIMIT_S,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = error.strerror if isinstance(error, OSError) else f"no answer in {_LIMIT_S} s"
        raise UsageError(f"--python {name} cannot be run: {cause}") from None
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
        raise UsageError(f"--python {name} cannot be run: {cause}")
    return done.stdout or done.stderr


def main() -> None:
    absent = [module for module in catalog.MODULES if not catalog.is_installed(module)]
    print("\n" + json.dumps([platform.python_version(), _abi(), packages(), absent]))
