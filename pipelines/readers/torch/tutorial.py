"""The Pillow pipeline that torch's tutorials teach. It antialiases and draws its own crops."""

import io
from typing import Any

from PIL import Image
from torch.utils.data import default_collate
from torchvision import transforms

from feedbench.datasets import fields, images
from feedbench.pipelines.readers.torch.loader import Batches, build
from feedbench.pipelines.task import Key
from feedbench.pipelines.workloads import classify, pictures

__all__ = ["TutorialBatches", "build"]

_TRANSFORM = transforms.Compose(
    [
        transforms.RandomResizedCrop(classify.SIDE),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize(pictures.MEAN.tolist(), pictures.STD.tolist()),
    ]
)


class TutorialBatches(Batches):
    def __getitem__(self, key: Key) -> dict[str, Any]:
        task = self.lane.task_for(key)
        batch = default_collate([task.apply(_load, each) | {"id": each} for each in key[1]])
        return batch | {"image": batch["image"].permute(0, 2, 3, 1)}  # A view; nothing is moved.


def _load(record: fields.Record) -> dict[str, Any]:
    stored = record["image"]
    if images.plain_jpeg_size(stored):
        image = Image.open(io.BytesIO(stored)).convert("RGB")
    else:
        image = Image.fromarray(images.decode(stored))
    return {"image": _TRANSFORM(image), "label": fields.label_of(record)}
