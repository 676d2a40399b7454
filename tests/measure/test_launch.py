"""A Launch's processes, while it is paused and after it is left."""

import uuid

import psutil
import pytest

from feedbench.measure.launcher import Launcher
from feedbench.measure.protocol import Turn
from feedbench.measure.resolve import resolve
from tests.support.paths import LOADERS
from tests.support.processes import is_running, processes_marked, wait_for

pytestmark = pytest.mark.slow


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
