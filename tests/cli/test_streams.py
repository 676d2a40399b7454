"""Output that is piped, appended to, closed or full costs no result and no exit status."""

import json
import os
import shlex
import subprocess

import pytest

from tests.support.paths import LOADERS
from tests.support.processes import FEEDBENCH

pytestmark = pytest.mark.slow

RUN = ["run", f"{LOADERS}/plain.py:ten", "--epochs=1", "--step-time=0"]


def shell(words, rest, folder, **streams):
    line = f"{shlex.join([*FEEDBENCH, *map(str, words)])} {rest}"
    return subprocess.run(["bash", "-c", line], cwd=folder, **streams).returncode


@pytest.fixture
def unread():
    """A pipe whose reader has gone, as after `| head -1`."""
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.parametrize("redirect", ["", "2>/dev/full", "2>&-", "--verbose"])
@pytest.mark.parametrize("command", ["run", "inspect"])
def test_output_that_nobody_reads_changes_nothing(command, redirect, untidy, unread, tmp_path):
    words = RUN if command == "run" else ["inspect", untidy]
    assert shell(words, f"--json out.json {redirect}", tmp_path, stdout=unread, stderr=unread) == 0
    assert json.loads((tmp_path / "out.json").read_text())["kind"] == command


@pytest.mark.parametrize(("target", "status"), [("plain.py:raises", 3), ("plain.py:absent", 2)])
def test_a_failure_keeps_its_status_when_nobody_reads(target, status, unread):
    assert shell(["run", target], "", LOADERS, stdout=unread, stderr=unread) == status


def test_a_report_that_does_not_fit_is_bad_usage_and_the_json_is_kept(tmp_path):
    assert shell(RUN, "--json out.json >/dev/full 2>errors", tmp_path) == 2
    assert "No space left" in (tmp_path / "errors").read_text()
    assert json.loads((tmp_path / "out.json").read_text())["status"] == "ok"


@pytest.mark.parametrize("rest", ["/dev/stdout >>log", "/dev/fd/3 3>>log", "log >>log"])
def test_json_is_appended_where_the_shell_appends(rest, tmp_path):
    (tmp_path / "log").write_text("an earlier line\n")
    assert shell(RUN, f"--json {rest}", tmp_path, capture_output=True) == 0
    earlier, added = (tmp_path / "log").read_text().splitlines()
    assert (earlier, json.loads(added)["status"]) == ("an earlier line", "ok")
