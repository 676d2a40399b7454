"""A loader's CPU time in runs of the reference kernel."""

import os

import pytest

from feedbench.experiment import relative_cpu
from feedbench.measure.launcher import Launcher
from feedbench.measure.resolve import resolve
from feedbench.measure.spec import DEFAULT_ENV
from feedbench.system.speed import reference_kernel
from tests.support.paths import LOADERS


def test_one_long_pause_hardly_moves_the_unit():
    assert reference_kernel.typical([1.0] * 99 + [1000.0]) == pytest.approx(1.02)
    assert reference_kernel.typical([1.0, 1.0, 1.6, 1.6]) == pytest.approx(1.3)


@pytest.mark.slow
def test_the_loader_is_kept_on_the_kernels_core_and_the_command_is_not(monkeypatch, tmp_path):
    monkeypatch.setattr(relative_cpu, "_TOTAL_S", 0.1)
    allowed, kernels, timed_on = os.sched_getaffinity(0), [], reference_kernel.timed_on
    monkeypatch.setattr(reference_kernel, "timed_on", lambda on: kernels.append(on) or timed_on(on))
    scenario = resolve(f"{LOADERS}/plain.py:notes_its_cores:out={tmp_path}/cores", {})
    with Launcher() as launcher, relative_cpu.start(launcher, scenario, DEFAULT_ENV) as launch:
        assert relative_cpu.measure(launch) > 0
    [(core,)] = kernels
    assert (tmp_path / "cores").read_text() == str({core})
    assert os.sched_getaffinity(0) == allowed
