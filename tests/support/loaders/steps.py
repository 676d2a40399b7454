"""Users' own steps."""

import torch
from torch.distributed import init_process_group
from torch.distributed.distributed_c10d import init_process_group as by_its_home

init_process_group("nccl")  # As code written for torchrun does. The ranks' group is kept.


def trains(device, rank, world_size):
    by_its_home("nccl")
    torch.manual_seed(rank)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1).to(device))
    optimiser = torch.optim.SGD(model.parameters(), 0.1)

    def step(batch):
        assert isinstance(batch["id"], torch.Tensor)
        loss = (model(torch.ones(len(batch["id"]), 1)) - 5).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return loss

    return step


def fills_the_gpu(batch, rank):
    if rank == 1:
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 GiB")


def misreads(batch):
    return batch["picture"]


def returns_nothing():
    pass
