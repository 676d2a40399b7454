"""Learn this process's rank, and its share of the cores, from the launcher that started it."""

import os
import re
import sys
from typing import NamedTuple

import psutil

from feedbench.model.errors import UsageError
from feedbench.model.options import whole_number
from feedbench.system import host
from feedbench.system.cgroup import Cgroup
from feedbench.system.gpus import nvml
from feedbench.system.logs import tolerate

MOST_RANKS = 2**20


class _Launcher(NamedTuple):
    """The variables that it sets. One that `starts_anything` may be running unrelated jobs."""

    rank: str
    world_size: str
    local_size: str
    starts_anything: bool = False


_SRUN = _Launcher("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE", True)
_LAUNCHERS = (  # The innermost comes first, as in `srun torchrun`.
    _Launcher("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"),  # torchrun, Accelerate and DeepSpeed.
    _Launcher("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM", "PADDLE_LOCAL_SIZE"),
    _Launcher("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", True),
    _SRUN,
)


class JobRank(NamedTuple):
    """`guessed_from` names the variable, if the other ranks may not be part of this training."""

    rank: int
    world_size: int
    guessed_from: str | None = None


def place(rank: int | None, world_size: int | None) -> JobRank:
    """Return the rank and world size that were given, and the launcher's for any that was not."""
    if rank is None or world_size is None:
        found = _launched()
        if rank is None and world_size is None:
            return found
        world_size = found.world_size if world_size is None else world_size
        if rank is None:
            rank = found.rank if found.world_size == world_size else 0
    world_size = whole_number(1, MOST_RANKS)("world_size", world_size)
    return JobRank(whole_number(0, world_size - 1)("rank", rank), world_size)


def _launched() -> JobRank:
    # Lightning and `mp.spawn` set few variables or none, but do make a process group.
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return JobRank(distributed.get_rank(), distributed.get_world_size())
    if not (launcher := _launcher()):
        return JobRank(0, 1)
    world_size = _number(launcher.world_size, 1, MOST_RANKS)
    rank = _number(launcher.rank, 0, world_size - 1)
    return JobRank(rank, world_size, launcher.rank if launcher.starts_anything else None)


def _launcher() -> _Launcher | None:
    for each in _LAUNCHERS:
        is_a_terminal = each is _SRUN and "SLURM_PTY_PORT" in os.environ  # Only task 0 runs.
        if os.environ.get(each.rank) and os.environ.get(each.world_size) and not is_a_terminal:
            return each
    return None


def _number(variable: str, least: int, most: int) -> int:
    try:
        value = int(os.environ[variable])
    except ValueError:
        raise UsageError(f"{variable} must be a number, not {os.environ[variable]!r}") from None
    return whole_number(least, most)(variable, value)


def default_workers(world_size: int) -> int:
    """Return the number of threads that gives this rank its share of the host's cores."""
    # If each rank is bound to cores of its own, it has its share already.
    part_of_host = min(1.0, host.usable_cpus() / _cores_of_all_ranks())
    return host.default_workers(max(1.0, _ranks_on_this_host(world_size) * part_of_host))


def _ranks_on_this_host(world_size: int) -> int:
    launcher = _launcher()
    if launcher is _SRUN:  # It lists the hosts' counts, such as 8(x3),4.
        runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get(_SRUN.local_size, ""))
        counts = [int(count) for count, hosts in runs for _ in range(int(hosts or 1))]
        with tolerate(ValueError, IndexError):
            return counts[int(os.environ.get("SLURM_NODEID", 0))]
    for variable in launcher.local_size if launcher else "", "LOCAL_WORLD_SIZE":
        if os.environ.get(variable, "").isdecimal():
            return _number(variable, 1, MOST_RANKS)
    return min(world_size, len(nvml.visible()) or world_size) if world_size > 1 else 1


def _cores_of_all_ranks() -> float:
    cores = host.usable_cpus()
    if _launcher() is _SRUN and os.environ.get("SLURM_CPUS_ON_NODE", "").isdecimal():
        return max(cores, int(os.environ["SLURM_CPUS_ON_NODE"]))
    with tolerate(psutil.Error, AttributeError):  # The launcher can use all that it shares out.
        cores = max(cores, len(psutil.Process(os.getppid()).cpu_affinity()))
    return min(cores, Cgroup().cpu_quota() or cores)
