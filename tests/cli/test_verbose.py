"""`--verbose` sends the log of each process to the command's stderr, and nowhere else."""

import json
import re
import subprocess

import pytest

from tests.support.processes import FEEDBENCH

pytestmark = pytest.mark.slow

# It logs everything that reaches the root logger, as a training script may.
LOADER = """
import logging

logging.basicConfig(level=logging.DEBUG, format="%(message)s")

def build():
    yield from [{"id": [1, 2]}] * 5
    logging.info("The loader's own line.")
    raise KeyError("dog")
"""
LOG_LINE = re.compile(r"\d\d:\d\d:\d\d,\d+ (\w+) \(pid \d+\) \w+\.py:\d+: ")


@pytest.mark.parametrize(
    ("flags", "processes"), [(["--verbose"], {"feedbench", "supervisor", "rank"}), ([], set())]
)
def test_each_process_logs_to_stderr_only_when_asked(tmp_path, flags, processes):
    (tmp_path / "loader.py").write_text(LOADER)
    words = "run", "loader.py:build", "--step-time=0", "--json=result.json", *flags
    done = subprocess.run([*FEEDBENCH, *words], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 3, done.stderr
    assert set(LOG_LINE.findall(done.stderr)) == processes
    assert not LOG_LINE.search(done.stdout)
    [failure] = json.loads((tmp_path / "result.json").read_text())["findings"]
    assert failure["evidence"]["output"].strip() == "The loader's own line."
