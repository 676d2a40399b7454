"""Loaders as people write them, for `tuning` and `forecasts`. Each reads the JPEGs in `data`."""

import importlib
import random
import time
from pathlib import Path
from typing import Any

import numpy as np

BATCH = 8
SAMPLES = 50_000


def files(data: str, count: int = SAMPLES) -> list[str]:
    found = sorted(map(str, Path(data).glob("*.jpg")))
    return [found[index % len(found)] for index in range(count)]


class Photos:
    """`latency_s` stands for a network file system, and `stall_s` for one read in 50 of it."""

    def __init__(
        self, paths: list[str], transform: Any, latency_s: float = 0, stall_s: float = 0
    ) -> None:
        self.paths, self.transform = paths, transform
        self.latency_s, self.stall_s = latency_s, stall_s

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        from PIL import Image

        time.sleep(self.latency_s + (self.stall_s if random.random() < 0.02 else 0))
        return self.transform(Image.open(self.paths[index]).convert("RGB")), index % 10


class Bytes:
    def __init__(self, paths: list[str]) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Any:
        time.sleep(0.04)
        return np.resize(np.fromfile(self.paths[index], np.uint8), 2**15)


def _augment(size: int) -> Any:
    from torchvision import transforms as t

    return t.Compose([t.RandomResizedCrop(size), t.RandomHorizontalFlip(), t.ToTensor()])


def _crop(image: Any) -> Any:
    left, top = (random.randrange(1 + side // 2) for side in image.size)
    box = left, top, left + image.width // 2, top + image.height // 2
    return np.array(image.resize((128, 128), box=box), np.float32)


def _torch(dataset: Any, workers: int) -> Any:
    from torch.utils.data import DataLoader

    return DataLoader(dataset, BATCH, shuffle=True, num_workers=workers)


def torchvision_local(data: str, workers: int = 0) -> Any:
    return _torch(Photos(files(data), _augment(224)), workers)


def torch_remote(data: str, workers: int = 2) -> Any:
    return _torch(Photos(files(data), _crop, latency_s=0.04), workers)


def torch_stalls(data: str) -> Any:
    return _torch(Photos(files(data), _crop, 0.01, stall_s=0.25), workers=1)


def waits(data: str, workers: int = 2) -> Any:
    """Its reads wait 40 ms each, and it decodes nothing."""
    return _torch(Bytes(files(data)), workers)


def hugging_face(data: str) -> Any:
    datasets: Any = importlib.import_module("datasets")  # mypy would take it for our folder.

    table = datasets.Dataset.from_dict({"image": files(data, 5000)})
    table = table.cast_column("image", datasets.Image(mode="RGB"))
    table.set_transform(lambda rows: {"pixels": [_crop(each) for each in rows["image"]]})
    return _torch(table, workers=16)


def paddle_remote(data: str) -> Any:
    import paddle
    from paddle.vision import transforms as t

    augment = t.Compose([t.RandomResizedCrop(96), t.RandomHorizontalFlip(), np.asarray])
    kind = type("PaddlePhotos", (Photos, paddle.io.Dataset), {})
    dataset = kind(files(data), augment, latency_s=0.015)
    return paddle.io.DataLoader(dataset, batch_size=BATCH, shuffle=True, num_workers=0)


def tf_remote(data: str) -> Any:
    import tensorflow as tf

    def fetch(path: bytes) -> bytes:
        time.sleep(0.04)
        return Path(path.decode()).read_bytes()

    def load(path: Any) -> Any:
        image = tf.io.decode_jpeg(tf.numpy_function(fetch, [path], tf.string), channels=3)
        return tf.image.random_flip_left_right(tf.image.resize(image, (128, 128)))

    dataset = tf.data.Dataset.from_tensor_slices(files(data)).shuffle(1000)
    return dataset.map(load, num_parallel_calls=32).batch(BATCH).prefetch(tf.data.AUTOTUNE)
