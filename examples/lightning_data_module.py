"""A Lightning data module, sharded as Trainer would. Put your own in place of `Images`."""

from typing import Any

import lightning
import torch
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


class Images(lightning.LightningDataModule):
    def __init__(self, batch_size: int, workers: int) -> None:
        super().__init__()
        self.batch_size, self.workers = batch_size, workers

    def setup(self, stage: str) -> None:
        images = torch.rand(1024, 3, 32, 32, generator=torch.Generator().manual_seed(0))
        self.train = TensorDataset(images, torch.arange(1024) % 10)

    def train_dataloader(self) -> Any:
        return DataLoader(self.train, self.batch_size, shuffle=True, num_workers=self.workers)


def bare(batch_size: int = 32, workers: int = 2) -> Any:
    """Return the loader that the module gives Trainer. Used alone, every GPU reads all of it."""
    module = Images(batch_size, workers)
    module.setup("fit")
    return module.train_dataloader()


def build(rank: int, world_size: int, seed: int, batch_size: int = 32, workers: int = 2) -> Any:
    loader = bare(batch_size, workers)
    if world_size == 1:
        return loader
    kept = (
        "batch_size num_workers collate_fn pin_memory drop_last timeout worker_init_fn "
        "multiprocessing_context generator prefetch_factor persistent_workers"
    ).split()
    sampler = DistributedSampler(loader.dataset, world_size, rank, shuffle=True, seed=seed)
    return DataLoader(
        loader.dataset, sampler=sampler, **{name: getattr(loader, name) for name in kept}
    )
