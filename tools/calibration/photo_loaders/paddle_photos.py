"""Paddle's DataLoader with two workers, and epochs of eight passes over the photographs."""

from itertools import count
from pathlib import Path
from typing import Any

import paddle
from paddle.vision import transforms
from PIL import Image

BLENDED = 0.0


class Blend:
    def __init__(self, path: Path) -> None:
        self.path, self.calls = path, count()

    def __call__(self, image: Image.Image) -> Image.Image:
        if next(self.calls) * 0.618034 % 1 >= BLENDED:
            return image
        return Image.blend(image, Image.open(self.path).convert("RGB").resize(image.size), 0.1)


class Photos(paddle.io.Dataset):
    def __init__(self, folder: str) -> None:
        self.paths = sorted(Path(folder).rglob("*.[jJ][pP]*[gG]")) * 8
        self.transform = transforms.Compose(
            [
                transforms.RandomResizedCrop(224),
                transforms.RandomHorizontalFlip(),
                Blend(self.paths[0]),
                transforms.Transpose(),
                transforms.Normalize([127.5] * 3, [64.0] * 3),
            ]
        )

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Any:
        return self.transform(Image.open(self.paths[index]).convert("RGB")).astype("float32")


def build(data: str, batch_size: int = 16) -> Any:
    return paddle.io.DataLoader(Photos(data), batch_size=batch_size, shuffle=True, num_workers=2)
