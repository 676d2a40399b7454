"""torch: a map-style dataset behind a DataLoader with persistent workers."""

from collections.abc import Iterator
from typing import Any

from torch.utils.data import DataLoader, Dataset

from feedbench.datasets.image_folder import ImageFolder
from feedbench.pipelines import classify_opencv
from feedbench.pipelines.sharding import Shard


class Samples(Dataset):
    def __init__(self, folder: ImageFolder, seed: int) -> None:
        self.folder = folder
        self.seed = seed

    def __getitem__(self, key: tuple[int, int]) -> dict[str, Any]:
        epoch, sample = key
        image, label = classify_opencv.load(self.folder, self.seed, epoch, sample)
        return {"id": sample, "image": classify_opencv.normalise(image), "label": label}


class Batches:
    """Keys carry the epoch, since persistent workers never see `set_epoch`."""

    def __init__(self, shard: Shard) -> None:
        self.shard = shard
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self.shard.steps

    def __iter__(self) -> Iterator[list[tuple[int, int]]]:
        for ids in self.shard.batches(self.epoch):
            yield [(self.epoch, sample) for sample in ids.tolist()]


def build(
    data: str,
    samples: int,
    rank: int,
    world_size: int,
    batch_size: int,
    workers: int,
    seed: int,
    prefetch: int = 2,
) -> DataLoader:
    return DataLoader(
        Samples(ImageFolder.open(data), seed),
        batch_sampler=Batches(Shard(samples, rank, world_size, batch_size, seed)),
        num_workers=workers,
        prefetch_factor=prefetch if workers else None,
        persistent_workers=workers > 0,
    )
