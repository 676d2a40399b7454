from torch.utils.data import DataLoader, DistributedSampler


def build(data, batch_size=32, workers=4):
    dataset = MyDataset(data)
    return DataLoader(dataset, batch_size, sampler=DistributedSampler(dataset), num_workers=workers)
