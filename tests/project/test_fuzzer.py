"""The fuzzer in tools/, and a short pass of it over every parser."""

import os
import signal
import time

import numpy as np
import pytest

from feedbench.datasets.errors import DatasetError
from tools.faults import fuzz
from tools.faults.__main__ import main
from tools.faults.fuzzing import parsers
from tools.faults.fuzzing.sandbox import Sandbox

HANG_S = 60


@pytest.mark.parametrize("name", parsers.PARSERS)
def test_a_short_seeded_pass_finds_no_fault(tmp_path, name):
    assert list(fuzz.trials(name, 0, range(15), tmp_path)) == [None] * 15


def vague(folder, text):
    with parsers.may_refuse("a.csv"):
        raise DatasetError("bad data")


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda *_: time.sleep(HANG_S), "no answer"),
        (lambda *_: np.empty(2**32, np.uint8), "MemoryError"),
        (lambda *_: os.kill(os.getpid(), signal.SIGSEGV), "SIGSEGV"),
        (lambda *_: [][0], "IndexError"),
        (vague, "does not name a.csv"),
    ],
)
def test_the_fuzzer_sees_each_kind_of_fault(tmp_path, use, words):
    with Sandbox(use, 0.1 if words == "no answer" else HANG_S) as sandbox:
        assert words in sandbox.fault_of(tmp_path, "")


def test_a_fault_keeps_its_input_and_fails_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(parsers.PARSERS, "size", (lambda *_: "2GiB", vague))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(fuzz, "numbers_for", lambda seconds: range(1))
    assert main(["fuzz", "size"]) == 1
    assert "| size | 1 | 1 |" in capsys.readouterr().out
    assert next(tmp_path.rglob(".argument")).read_text() == "2GiB"
