"""A DataLoader as a user would write it: JPEGs through torchvision, on generated photographs."""

from typing import Any

from torch.utils.data import DataLoader
from torchvision import datasets, transforms


def build(data: str, batch_size: int = 32, workers: int = 2) -> Any:
    augment = transforms.Compose([transforms.RandomResizedCrop(224), transforms.ToTensor()])
    photos = datasets.ImageFolder(data, augment)
    return DataLoader(photos, batch_size, shuffle=True, num_workers=workers)
