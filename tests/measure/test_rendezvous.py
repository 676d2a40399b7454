"""Counting the hosts from a launcher's variables."""

import pytest

from feedbench import UsageError
from feedbench.measure.cluster.rendezvous import host_count

TORCHRUN = {"TORCHELASTIC_RUN_ID": "none", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "1"}
PTY = {"SLURM_STEP_NUM_TASKS": "8", "SLURM_NTASKS": "8", "SLURM_PTY_PORT": "40123"}


@pytest.mark.parametrize(
    ("variables", "hosts"),
    [
        ({}, 1),
        ({"SLURM_NTASKS": "8", "SLURM_PROCID": "0"}, 1),
        (TORCHRUN | {"SLURM_STEP_NUM_TASKS": "12", "SLURM_STEP_TASKS_PER_NODE": "1(x12)"}, 2),
        (TORCHRUN | {"LOCAL_WORLD_SIZE": "2"}, None),
        (TORCHRUN | {"SLURM_STEP_TASKS_PER_NODE": "1,4(x2)"}, None),
        ({"SLURM_STEP_NUM_TASKS": "4"}, None),
        (PTY | {"SLURM_PROCID": "0"}, 1),
        (PTY | {"SLURM_PROCID": "3"}, None),
        (PTY | {"SLURM_PROCID": "0", "OMPI_COMM_WORLD_SIZE": "4"}, None),
        ({"SLURM_NTASKS": "4", "SLURM_PROCID": "2"}, None),
        ({"OMPI_COMM_WORLD_SIZE": "4"}, None),
    ],
)
def test_a_benchmark_for_each_task_is_refused(variables, hosts):
    if hosts:
        assert host_count(variables) == hosts
    else:
        with pytest.raises(UsageError, match="a benchmark for each task"):
            host_count(variables)
