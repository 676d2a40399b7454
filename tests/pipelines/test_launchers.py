"""The rank and the threads that FastLoader takes from each launcher's variables."""

import os
from types import SimpleNamespace

import pytest

from feedbench import FastLoader, UsageError
from feedbench.pipelines.fast_loader import launchers
from tests.support import stores

TORCHRUN = "RANK=9 WORLD_SIZE=64 LOCAL_RANK=1 LOCAL_WORLD_SIZE=16"
SRUN = "SLURM_PROCID=9 SLURM_STEP_NUM_TASKS=64 SLURM_STEP_TASKS_PER_NODE=8,16(x3),8 SLURM_NODEID=1"
MPI = "OMPI_COMM_WORLD_RANK=9 OMPI_COMM_WORLD_SIZE=64 OMPI_COMM_WORLD_LOCAL_SIZE=16"
PADDLE = "PADDLE_TRAINER_ID=9 PADDLE_TRAINERS_NUM=64 PADDLE_LOCAL_SIZE=16"


@pytest.fixture
def launched(monkeypatch):
    def launch(variables, own_cores=96, gpus=0):
        for each in variables.split():
            monkeypatch.setenv(*each.split("="))
        parent = SimpleNamespace(cpu_affinity=lambda: range(96))
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(own_cores))
        monkeypatch.setattr(launchers.psutil, "Process", lambda _: parent)
        monkeypatch.setattr(launchers.Cgroup, "cpu_quota", lambda _: None)
        monkeypatch.setattr(launchers.nvml, "visible", lambda: [None] * gpus)

    return launch


@pytest.mark.parametrize("own_cores", [96, 6])
@pytest.mark.parametrize("variables", [TORCHRUN, SRUN, MPI, PADDLE])
def test_a_rank_gets_its_place_and_its_share_of_the_cores(launched, variables, own_cores):
    launched(variables, own_cores)
    assert launchers.place(None, None)[:2] == (9, 64)
    assert launchers.default_workers(64) == 6


def test_with_no_count_for_the_host_each_gpu_has_a_rank(launched):
    launched("LOCAL_RANK=1 NODE_RANK=1 WORLD_SIZE=64", gpus=16)
    assert launchers.default_workers(64) == 6


@pytest.mark.parametrize(
    ("variables", "given", "place"),
    [
        (f"{SRUN} RANK=1 WORLD_SIZE=2", (None, None), (1, 2)),
        ("SLURM_PROCID=0 SLURM_NTASKS=8", (None, None), (0, 1)),  # A batch script, with no srun.
        (f"{SRUN} SLURM_PTY_PORT=1", (None, None), (0, 1)),
        (TORCHRUN, (None, 1), (0, 1)),
        (TORCHRUN, (1, 2), (1, 2)),
        (TORCHRUN, (3, None), (3, 64)),
    ],
)
def test_what_is_given_or_innermost_wins(launched, variables, given, place):
    launched(variables)
    assert launchers.place(*given)[:2] == place


@pytest.mark.parametrize("variables", ["RANK=x WORLD_SIZE=2", "RANK=2 WORLD_SIZE=2"])
def test_a_wrong_variable_is_named(launched, variables):
    launched(variables)
    with pytest.raises(UsageError, match="RANK must be"):
        launchers.place(None, None)


@pytest.fixture
def folder(tmp_path):
    return stores.write_files(tmp_path, {f"{index}.jpg": stores.jpeg(0) for index in range(7)})


def ids(loader):
    return [each for batch in loader for each in batch["id"].tolist()]


def test_a_loader_follows_ranks_that_start_after_it(folder, monkeypatch):
    loaders, shares = [FastLoader(folder, size=8) for _ in "ab"], []
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank, loader in enumerate(loaders):
        monkeypatch.setenv("RANK", str(rank))
        shares += ids(loader)
    assert sorted(shares) == [*range(7)]


def test_a_share_taken_from_srun_is_said(folder, monkeypatch):
    monkeypatch.setenv("SLURM_PROCID", "1")
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    with pytest.warns(match="rank 1 of 2.*pass world_size=1"):
        assert len(ids(FastLoader(folder, size=8))) == 3


def test_too_few_samples_for_equal_steps_are_repeated(folder):
    with pytest.warns(match="some come twice"):
        ranks = [FastLoader(folder, batch_size=1, rank=rank, world_size=2) for rank in (0, 1)]
    assert [len(ids(rank)) for rank in ranks] == [4, 4]
