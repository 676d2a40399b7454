"""Leave for py-spy to trace a rank and its workers, and the reason when it gives no stacks."""

import os
import subprocess
import sys

import pytest

from feedbench.commands.diagnose import hot_spots
from feedbench.model.records import Stacks
from tests.support.results import changed

DENIED = "Permission Denied: Try running again with elevated permissions by going 'sudo env"
# Yama may be absent, so this prints each process's request in place of making it.
RANK = """
import multiprocessing, os, sys
from feedbench.probes import probe, py_spy
from feedbench.system import procfs

procfs._prctl = lambda option, pid: print(hex(option), pid, os.getpid(), flush=True)
if __name__ == "__main__":
    probe.start([py_spy.PySpy()], probe.Recorder("."))
    for method in ("fork", "spawn", "forkserver"):
        worker = multiprocessing.get_context(method).Process()
        worker.start()
        worker.join()
"""


@pytest.mark.slow
def test_the_rank_and_each_kind_of_worker_let_the_supervisor_trace_them(tmp_path):
    (tmp_path / "rank.py").write_text(RANK)
    output = subprocess.check_output([sys.executable, tmp_path / "rank.py"], text=True)
    requests = [line.split() for line in output.splitlines()]
    assert {(option, int(tracer)) for option, tracer, _ in requests} == {
        ("0x59616d61", os.getpid())
    }
    assert len({pid for *_, pid in requests}) == 4


@pytest.mark.parametrize(
    ("scope", "errors", "stacks", "words"),
    [
        ("3", DENIED, None, "ptrace_scope is 3"),
        ("2", DENIED, None, "ptrace_scope is 2"),
        ("1", DENIED, None, "seccomp"),
        ("2", "Error: Unsupported version of Python: 3.99.0\n", None, "Unsupported version"),
        ("0", "", "wait (threading.py:1) 200", "only wait"),
        ("0", "", None, "gave no reason"),
    ],
)
def test_no_stacks_have_their_true_cause(tmp_path, monkeypatch, scope, errors, stacks, words):
    (tmp_path / "scope").write_text(f"{scope}\n")
    monkeypatch.setattr(hot_spots, "_YAMA_SCOPE", str(tmp_path / "scope"))
    assert words in hot_spots._why_no_stacks(changed(), Stacks(stacks or "", errors))
