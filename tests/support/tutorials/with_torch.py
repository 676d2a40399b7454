"""PyTorch's usual loop, alone or under torchrun. Only the two loaders are not DataLoaders."""

import json
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

from feedbench import FastLoader

form = {"batch_size": 8, "size": 16, "framework": "torch", "as_tuple": ("image", "label", "id")}
train_loader = FastLoader(f"{sys.argv[1]}/train", **form)
val_loader = FastLoader(f"{sys.argv[1]}/val", train=False, **form)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.out = nn.Conv2d(3, 4, 13), nn.BatchNorm1d(64), nn.Linear(64, 3)

    def forward(self, x):
        x = self.conv(x)
        return self.out(self.norm(x.view(x.size(0), -1)))


def main():
    torch.manual_seed(0)
    model = Net()
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    next(iter(train_loader))  # As the tutorials show a batch first.
    epochs = []
    for _ in range(5):
        model.train()
        epochs.append([])
        for images, labels, ids in train_loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            epochs[-1] += ids.tolist()
        model.eval()
        with torch.no_grad():
            right = torch.cat(
                [model(images).argmax(1) == labels for images, labels, _ in val_loader]
            )
    report = {"epochs": epochs, "accuracy": right.float().mean().item()}
    Path(f"{os.environ.get('RANK', 0)}.json").write_text(json.dumps(report))
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
