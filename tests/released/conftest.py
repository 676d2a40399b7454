"""A user's home and project. Nothing here relies on the other tests or on a private module."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

import feedbench

HERE = Path(__file__).parent
STORED = HERE / "stored"
SITE = Path(sysconfig.get_path("purelib"))
FRAMEWORKS = ("torch", "tensorflow", "paddle")


def restore(source, target):
    """Hidden files are stored as `dot-NAME`, or a stored .gitignore would hide its neighbours."""
    for file in source.rglob("*"):
        if file.is_file() and "__pycache__" not in file.parts:
            copy = target / str(file.relative_to(source)).replace("dot-", ".")
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)


class User:
    def __init__(self, home):
        self.home, self.folder, self.cache = home, home / "training", home / "cache"
        restore(HERE / "project", self.folder)
        restore(STORED / "photos", self.folder / "photos")
        self.python = sys.executable
        steering = ("FEEDBENCH_", "ASV_", "GIT_", "XDG_", "PYTHONPATH", "FORCE_COLOR")
        self.variables = {
            name: value for name, value in os.environ.items() if not name.startswith(steering)
        } | {
            "HOME": str(home),
            "PATH": f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}",
            "FEEDBENCH_CACHE": str(self.cache),
            "GIT_CONFIG_NOSYSTEM": "1",
            "NO_COLOR": "1",
        }
        # Commands must run the tree that pytest imported, even if another is installed.
        if (source := Path(feedbench.__file__).parent.parent) != SITE:
            self.variables["PYTHONPATH"] = str(source)

    def start(self, *words, **variables):
        return subprocess.Popen(
            [*map(str, words)],
            cwd=self.folder,
            env=self.variables | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *words, status=0, **variables):
        """Returns the standard output, once the command has ended with `status`."""
        with self.start(*words, **variables) as command:
            try:
                output, errors = command.communicate(timeout=300)
            finally:
                command.terminate()
        assert command.returncode == status, output + errors
        return output

    def feedbench(self, *words, **how):
        return self.run(self.python, "-m", "feedbench", *words, **how)

    def asv(self, *words, **how):
        return self.run(self.python, "-m", "asv", *words, **how)

    def json(self, command, *words, **how):
        (self.home / "out.json").unlink(missing_ok=True)
        self.feedbench(command, "--json", self.home / "out.json", *words, **how)
        return json.loads((self.home / "out.json").read_text())

    def git(self, *words):
        return self.run("git", "-c", "user.name=A", "-c", "user.email=a@example.com", *words)

    def restore(self, name, inside="."):
        restore(STORED / name, self.folder / inside)

    def restore_commits(self):
        """Two of `loader.py`, under the hashes that the stored results name."""
        self.git("init", "--initial-branch=main", "--object-format=sha1")
        self.run("sh", "-c", 'git fast-import < "$0"', STORED / "commits.fast-export")
        self.git("reset", "--hard")


@pytest.fixture(scope="session")
def stored():
    return STORED


@pytest.fixture(scope="session")
def new_user(tmp_path_factory):
    return lambda: User(tmp_path_factory.mktemp("home"))


@pytest.fixture
def user(new_user, monkeypatch):
    """Calls in this process are the user's too."""
    made = new_user()
    for name in [name for name in os.environ if name.startswith("FEEDBENCH_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("FEEDBENCH_CACHE", str(made.cache))
    monkeypatch.chdir(made.folder)
    return made


@pytest.fixture(scope="session")
def python_without(tmp_path_factory):
    """Makes a Python with this one's packages less some frameworks, which `doctor` would import."""

    def make(hidden=FRAMEWORKS):
        root = tmp_path_factory.mktemp("env")
        venv.create(root, symlinks=True)
        [site] = root.glob("lib/python*/site-packages")
        for entry in SITE.iterdir():
            if not entry.name.startswith(hidden):
                (site / entry.name).symlink_to(entry)
        return root / "bin/python"

    return make
