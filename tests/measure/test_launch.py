"""A Launch's processes, while it is paused and after it is left."""

import multiprocessing
import signal
import subprocess
import time
import uuid

import psutil
import pytest

from feedbench import Result
from feedbench.measure.launcher import Launcher
from feedbench.measure.protocol import Turn
from feedbench.measure.resolve import resolve
from feedbench.pipelines.catalog import WORKLOADS, Setting
from tests.support.paths import LOADERS
from tests.support.processes import FEEDBENCH, is_running, processes_marked, wait_for

pytestmark = pytest.mark.slow

TIDY = """
import atexit, pathlib, time

def tidy():
    pathlib.Path("began").touch()
    time.sleep(1.5)
    pathlib.Path("done").touch()

def build():
    return [{"id": [number]} for number in range(16)]

atexit.register(tidy)
"""


@pytest.fixture
def scenario():
    """One rank with three workers."""
    return resolve(f"{LOADERS}/plain.py:holds:kind=inherited,mib=1", {"step_time": 0, "steps": 8})


@pytest.fixture
def mark(monkeypatch):
    monkeypatch.setenv("MARK", made := uuid.uuid4().hex)
    return made


def rank_and_workers(mark):
    return [each for each in processes_marked(mark) if each.parent() != psutil.Process()]


def are_stopped(processes):
    return {each.status() for each in processes} == {psutil.STATUS_STOPPED}


def test_a_paused_launch_is_stopped_except_in_its_turns(scenario, mark):
    with Launcher() as launcher, launcher.start(scenario) as launch:
        processes = rank_and_workers(mark)
        assert len(processes) == 4
        assert psutil.STATUS_STOPPED not in {each.status() for each in processes}
        launch.pause()
        wait_for(lambda: are_stopped(processes))  # A signal takes effect a moment after it is sent.
        assert launch.take_turn(Turn("drain", 4)).samples == 16
        wait_for(lambda: are_stopped(processes))
        assert launch.finish().result.status == "ok"
        assert processes_marked(mark) == []


@pytest.mark.parametrize("paused", [False, True])
def test_a_launch_that_an_exception_leaves_ends_its_processes(scenario, mark, paused):
    with Launcher() as launcher:
        with pytest.raises(KeyError), launcher.start(scenario) as launch:
            pids = [each.pid for each in processes_marked(mark)]
            if paused:
                launch.pause()
            raise KeyError
        assert len(pids) == 5  # With the supervisor.
        assert not [pid for pid in pids if is_running(pid)]


def test_a_launch_finishes_though_the_caller_has_forked(scenario):
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(60,))
    with Launcher() as launcher, launcher.start(scenario) as launch:
        child.start()
        try:
            assert launch.finish().result.status == "ok"
            assert child.is_alive()
        finally:
            child.kill()
            child.join()


def test_ctrl_c_lets_the_loaders_own_clean_up_finish(tmp_path):
    (tmp_path / "tidy.py").write_text(TIDY)
    words = [*FEEDBENCH, "run", "tidy.py:build", "--steps=8", "--step-time=0", "--json=out.json"]
    with subprocess.Popen(words, cwd=tmp_path, stdout=subprocess.DEVNULL) as command:
        wait_for((tmp_path / "began").exists)
        command.send_signal(signal.SIGINT)
    assert command.returncode == 130
    assert (tmp_path / "done").exists()
    assert Result.load(tmp_path / "out.json").status == "ok"


def test_staged_data_is_shared_unless_a_setting_of_the_workload_differs(untidy, monkeypatch):
    monkeypatch.setitem(WORKLOADS["classify"].settings, "side", Setting("a new one", least=1))
    with Launcher() as launcher:
        targets = "fast:side=1", "fast:side=1,prefetch=3", "fast:side=2"
        first, same, other = (launcher.stage(resolve(each, {"data": untidy})) for each in targets)
    assert first is same is not other
