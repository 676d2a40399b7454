import json
import os
import subprocess
import sys
import textwrap
import uuid

import pytest

from tests.support.files import snapshot
from tests.support.processes import FEEDBENCH, Outcome, processes_marked

# It needs no framework, and so starts in a moment.
TRAINS = """
import time
def get_batch():
    time.sleep(0.001)
    return [0] * 4
time.sleep(0.1)
while True:
    get_batch()
    time.sleep(0.01)
"""


class Project:
    """A user's folder, with another beside it. Each run must leave both as they were."""

    def __init__(self, root):
        self.root, self.home = root / "home/project", root / "home"
        self.saved, self.temporaries = root / "result.json", root / "tmp"
        self.root.mkdir(parents=True)
        self.temporaries.mkdir()
        self.mark = uuid.uuid4().hex
        self.variables = {"MARK": self.mark, "HOME": str(self.home), "HF_HUB_OFFLINE": "1"}
        self.variables |= {"TMPDIR": str(self.temporaries), "PYTHONDONTWRITEBYTECODE": "1"}

    def write(self, name, text):
        (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def start(self, command, *words, before=(), **variables):
        self.saved.unlink(missing_ok=True)
        return subprocess.Popen(
            [*before, *FEEDBENCH, command, f"--json={self.saved}", *map(str, words)],
            cwd=self.root,
            env=os.environ | self.variables | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def finish(self, started):
        output = started.communicate(timeout=300)[0]
        assert not processes_marked(self.mark) and not os.listdir(self.temporaries)
        result = json.loads(self.saved.read_text()) if self.saved.exists() else None
        return Outcome(started.returncode, output, result)

    def run(self, *words, **how):
        before = snapshot(self.home)
        done = self.finish(self.start(*words, **how))
        assert snapshot(self.home) == before
        return done

    def briefly(self, start_up, *options, command="run"):
        """Return the words that measure a script which does that, and then trains."""
        self.write("train.py", textwrap.dedent(start_up) + TRAINS)
        quick = "--loader=get_batch", "--step-time=0.001", "--steps=8"
        return command, *quick, *options, "--", sys.executable, "train.py"

    def paths(self, done):
        found = done.finding("writes-discarded")["evidence"]["paths"]
        return {os.path.relpath(each, self.root) for each in found}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
