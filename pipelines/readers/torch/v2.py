"""torchvision as its guide to speed has it: its own decoder, and v2 transforms on uint8 tensors."""

import warnings
from typing import Any

import torch
from torch.utils.data import default_collate
from torchvision import io
from torchvision.transforms import v2

from feedbench.datasets import fields
from feedbench.datasets.codecs import images
from feedbench.pipelines.readers.torch.loader import Batches, build
from feedbench.pipelines.task import Key, Task
from feedbench.pipelines.workloads import classify, pictures

__all__ = ["TensorBatches", "build"]


class TensorBatches(Batches):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        warnings.filterwarnings("ignore", "The given buffer is not writable")  # It is only read.
        # With no antialiasing, as in the other readers.
        steps = [v2.RandomResizedCrop(classify.SIDE, antialias=False), v2.RandomHorizontalFlip()]
        if not pictures.is_uint8(task.workload):
            mean, deviation = pictures.MEAN.tolist(), pictures.STD.tolist()
            steps += [v2.ToDtype(torch.float32, scale=True), v2.Normalize(mean, deviation, True)]
        self._transform = v2.Compose(steps)

    def __getitem__(self, key: Key) -> dict[str, Any]:
        task = self.lane.task_for(key)
        return default_collate([task.apply(self._load, each) | {"id": each} for each in key[1]])

    def _load(self, record: fields.Record) -> dict[str, Any]:
        stored = record["image"]
        if images.plain_jpeg_size(stored):
            encoded = torch.frombuffer(stored, dtype=torch.uint8)
            image = io.decode_jpeg(encoded, io.ImageReadMode.RGB)
        else:
            image = torch.tensor(images.decode(stored)).permute(2, 0, 1)
        # Its tensors have their channels last in memory, so this view is copied straight through.
        return {"image": self._transform(image).permute(1, 2, 0), "label": fields.label_of(record)}
