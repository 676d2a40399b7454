"""A loader written for torchrun, which starts its process group by every name that torch has."""

import torch
from torch.distributed import init_process_group
from torch.distributed.distributed_c10d import init_process_group as by_its_home
from torch.utils.data import DataLoader, DistributedSampler

assert not torch.distributed.is_initialized()  # As under torchrun, until the first call.
init_process_group("nccl")


def build(rank, epoch):
    for start in (init_process_group, by_its_home, torch.distributed.init_process_group):
        start("nccl")
    total = torch.ones(1)
    torch.distributed.all_reduce(total)
    assert (torch.distributed.get_rank(), total) == (rank, 2)
    # The choice of rank 1's GPU waits for CUDA, which this loader never starts.
    waiting = [call.__module__ for call, _ in torch.cuda._queued_calls]
    assert waiting.count("feedbench.frameworks.torch.devices") == rank
    assert not torch.cuda.is_initialized()
    rows = range(16)
    return DataLoader(rows, 4, sampler=DistributedSampler(rows))
