"""A DataLoader with two workers, which start anew in each short epoch."""

from itertools import count
from typing import Any

from PIL import Image
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

BLENDED = 0.0


class Blend:
    def __init__(self, path: str) -> None:
        self.path, self.calls = path, count()

    def __call__(self, image: Image.Image) -> Image.Image:
        if next(self.calls) * 0.618034 % 1 >= BLENDED:
            return image
        return Image.blend(image, Image.open(self.path).convert("RGB").resize(image.size), 0.1)


def build(data: str, batch_size: int = 16) -> Any:
    photos = datasets.ImageFolder(data)
    photos.transform = transforms.Compose(
        [
            transforms.RandomResizedCrop(224),
            transforms.RandomHorizontalFlip(),
            Blend(photos.samples[0][0]),
            transforms.ToTensor(),
            transforms.Normalize([0.5] * 3, [0.25] * 3),
        ]
    )
    return DataLoader(photos, batch_size, shuffle=True, num_workers=2)
