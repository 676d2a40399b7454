"""It never tells its sampler the epoch, so each one has the same order."""

from torch.utils.data import DataLoader, DistributedSampler

rows = [{"id": index} for index in range(128)]
batches = DataLoader(rows, 8, sampler=DistributedSampler(rows, num_replicas=1, rank=0))
while True:
    for _ in batches:
        pass
