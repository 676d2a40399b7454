"""The sampler on a constructed /proc, with a clock by which every task is dear."""

import mmap
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from feedbench.measure.supervisor import diagnostics
from feedbench.measure.supervisor.sampling import cpu_budget, sampler
from feedbench.measure.supervisor.sampling.sampler import Sampler
from feedbench.model.units import MIB
from feedbench.system import procfs
from feedbench.system.ram import copying
from feedbench.system.ram.memory import TreeMemory
from feedbench.system.ram.segments import Segments

WORKERS, SHARED, LIMIT = 12, 256 * MIB, 600 * MIB
PAGE = mmap.PAGESIZE


class Host:
    """Forked workers that share `SHARED`. Each rollup costs a tenth of a second."""

    def __init__(self):
        self.ever = set(range(10**7, 10**7 + WORKERS))
        self.copied = self.grown = self.churned = self.statm_lag = 0  # In each worker.
        self.other_jobs = 8192 * MIB
        self.rollups, self.now = 0, 0.0

    def pids(self):
        return set(self.ever)

    recent_pids = pids

    @property
    def total(self):
        return SHARED - self.copied + WORKERS * (self.copied + self.grown)

    def read(self, path):
        resident, name = SHARED + self.grown, path.rpartition("/")[2]
        self.rollups += name == "smaps_rollup"
        faults, share = (self.copied + self.grown + self.churned) // PAGE, self.total // WORKERS
        return {
            "meminfo": f"\nAnonPages: {self.total + self.other_jobs >> 10} kB\nShmem: 0 kB",
            "statm": f"1 {(resident - self.statm_lag) // PAGE} 0",
            "stat": f"1 (python) R 1 1 0 0 0 0 {faults}" + " 0" * 42,
            "smaps_rollup": f"Pss: {share >> 10} kB\nAnonymous: {resident >> 10} kB",
        }[name].encode()

    def start(self):
        self.sampler = Sampler(TreeMemory(self, Segments(Path(os.devnull))), LIMIT)
        self.sampler.read_now(settled=True)
        self.sampler._exact_budget.due_at = float("inf")  # As a large tree leaves it.
        self.rollups = 0

    def tick(self, **changes):
        for name, change in changes.items():
            setattr(self, name, getattr(self, name) + change)
        self.now += 0.06
        self.sampler._tick()


@pytest.fixture
def host(monkeypatch):
    made = Host()
    clock = SimpleNamespace(monotonic=lambda: made.now, thread_time=lambda: made.rollups / 10)
    monkeypatch.setattr(cpu_budget, "time", clock)
    monkeypatch.setattr(sampler, "time", clock)
    monkeypatch.setattr("feedbench.measure.supervisor.sampling.copy_alarm.time", clock)
    monkeypatch.setattr("feedbench.system.ram.memory._SETTLE_S", -1)
    monkeypatch.setattr(copying, "_FAULT_BYTES", PAGE)
    monkeypatch.setattr(procfs, "AVAILABLE", True)
    monkeypatch.setattr(procfs, "read", made.read)
    monkeypatch.setattr(procfs.Polled, "read", lambda self: made.read(self._path))
    monkeypatch.setattr(procfs, "statm_error", procfs.StatmError)
    return made


@pytest.mark.parametrize(("other_jobs", "ticks"), [(0, 1), (-20 * MIB, 5)], ids=["alone", "masked"])
def test_copies_are_stopped_at_the_limit_with_no_budget_left(host, other_jobs, ticks):
    host.start()
    while not host.sampler.over_limit and host.copied < SHARED:
        host.tick(copied=MIB, other_jobs=other_jobs)
    assert LIMIT < host.sampler.over_limit <= LIMIT + ticks * WORKERS * MIB


def test_copies_under_the_limit_reach_the_peak_in_few_readings(host):
    host.start()
    for _ in range(200):
        host.tick(copied=MIB // 8)
    assert 0.92 * host.total < host.sampler.peak <= host.total < LIMIT
    assert host.rollups <= 10 * WORKERS


@pytest.mark.parametrize(
    ("changes", "readings"),
    [
        ({"other_jobs": 100 * MIB}, 0),
        ({"churned": 100 * MIB}, 1),
        ({"other_jobs": 100 * MIB, "churned": 100 * MIB}, 10),
    ],
    ids=["another job grows", "buffers come and go", "both"],
)
def test_false_alarms_are_paced(host, changes, readings):
    host.start()
    for _ in range(1000):
        host.tick(**changes)
    assert host.rollups <= readings * WORKERS
    assert host.sampler.peak == pytest.approx(SHARED, abs=MIB)


@pytest.fixture
def large_host(host, monkeypatch):
    monkeypatch.setattr(procfs, "statm_error", lambda: procfs.StatmError(128 * MIB, 22 * MIB))
    host.statm_lag = 64 * MIB
    host.start()
    return host


def test_an_inexact_statm_moves_neither_the_estimate_nor_the_peak(large_host):
    for lag in (0, -15, 30, -15):
        large_host.tick(statm_lag=lag * MIB)
        assert large_host.sampler.latest.total == pytest.approx(SHARED, abs=MIB)
    large_host.tick(grown=25 * MIB)
    assert large_host.sampler.peak == pytest.approx(large_host.total, abs=MIB)


def test_growth_that_statm_holds_back_is_stopped_at_the_limit(large_host):
    for _ in range(30):
        large_host.tick(grown=MIB, statm_lag=MIB)
    assert large_host.sampler.over_limit > LIMIT


def test_a_ranks_baseline_does_not_rest_on_statm(large_host):
    assert procfs.resident_anonymous(min(large_host.ever)) == SHARED


@pytest.mark.parametrize(("batch", "most_mib"), [(1, 0), (256, 128 * PAGE // 4096)])
def test_statm_is_tried_for_whether_it_counts_single_pages(monkeypatch, batch, most_mib):
    pages = iter(range(250, 1000))
    monkeypatch.setattr(procfs, "statm_anonymous", lambda _: next(pages) // batch * batch * PAGE)
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    assert procfs.statm_error.__wrapped__().most == most_mib * MIB


@pytest.mark.parametrize("snapshot_s", [0, 3])
def test_snapshots_take_no_steps_from_a_diagnosis(monkeypatch, snapshot_s):
    step = SimpleNamespace(epoch=0, samples=1)
    now, steps = [0.0], [step]

    def advance(phase):
        now.append(now[-1] + 0.125)
        steps.append(step)
        return step

    clock = dict.fromkeys(("monotonic", "perf_counter"), lambda: now[-1])
    monkeypatch.setattr(diagnostics, "time", SimpleNamespace(**clock, sleep=lambda _: None))
    lockstep = SimpleNamespace(steps=steps, epoch_starts=[0], advance=advance)
    loop = diagnostics.DiagnosticLoop(lockstep, None, "", 0.0)
    monkeypatch.setattr(loop, "_snapshot", lambda *_: now.append(now[-1] + snapshot_s))
    loop.run(diagnostics.Diagnostics((diagnostics.heap.HeapInUse(),), 25.0), computes=False)
    assert len(steps) == 1 + 200
    assert len(loop.snapshots) >= 24
