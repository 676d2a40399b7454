"""The Pillow pipeline that torch's tutorials teach. It antialiases and draws its own crops."""

import io
from functools import partial
from typing import Any

from PIL import Image
from torch.utils.data import default_collate
from torchvision import transforms

from feedbench.datasets import fields
from feedbench.datasets.codecs import images
from feedbench.pipelines.readers.torch.loader import Batches, build
from feedbench.pipelines.task import Key
from feedbench.pipelines.workloads import classify, pictures

__all__ = ["TutorialBatches", "build"]

_AUGMENT = transforms.RandomResizedCrop(classify.SIDE), transforms.RandomHorizontalFlip()
_NORMALISE = transforms.Normalize(pictures.MEAN.tolist(), pictures.STD.tolist())
_TO_FLOATS = transforms.Compose([*_AUGMENT, transforms.ToTensor(), _NORMALISE])
_TO_BYTES = transforms.Compose([*_AUGMENT, transforms.PILToTensor()])


class TutorialBatches(Batches):
    def __getitem__(self, key: Key) -> dict[str, Any]:
        task = self.lane.task_for(key)
        load = partial(_load, _TO_BYTES if pictures.is_uint8(task.workload) else _TO_FLOATS)
        batch = default_collate([task.apply(load, each) | {"id": each} for each in key[1]])
        return batch | {"image": batch["image"].permute(0, 2, 3, 1)}  # A view; nothing is moved.


def _load(transform: Any, record: fields.Record) -> dict[str, Any]:
    stored = record["image"]
    if images.plain_jpeg_size(stored):
        image = Image.open(io.BytesIO(stored)).convert("RGB")
    else:
        image = Image.fromarray(images.decode(stored))
    return {"image": transform(image), "label": fields.label_of(record)}
