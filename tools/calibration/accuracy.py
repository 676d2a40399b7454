"""A small network's accuracy on scikit-learn's digits, fed by `FastLoader` and by torchvision."""

import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import feedbench
from feedbench.analysis.stats.student import critical_value
from feedbench.pipelines.catalog import is_installed
from feedbench.pipelines.workloads.pictures import MEAN, STD
from tools.calibration.common import Options, Rows, Unavailable, judged

COLUMNS = ("torchvision", "`FastLoader`", "Difference, with its 95% interval")
_SEEDS, _EPOCHS, _BATCH = 6, 15, 32
_STORED_SIDE, _SIDE = 64, 28


def rows(options: Options) -> Rows:
    if not is_installed("sklearn"):
        raise Unavailable("it needs scikit-learn, for its digits")
    with tempfile.TemporaryDirectory() as folder:
        _write_digits(root := Path(folder))
        theirs, ours = (
            [_trained(make, root, seed) for seed in range(_SEEDS)] for make in (_torchvision, _fast)
        )
    differences = np.subtract(ours, theirs)  # A seed gives both the same first weights.
    mean, error = differences.mean(), differences.std(ddof=1) / _SEEDS**0.5
    margin = critical_value(_SEEDS - 1, 0.025) * error
    shown = f"{mean:+.1%} ({mean - margin:+.1%} to {mean + margin:+.1%})"
    yield (
        *(f"{statistics.fmean(each):.1%}" for each in (theirs, ours)),
        judged(shown, abs(mean) <= margin),
    )


def _write_digits(root: Path) -> None:
    from sklearn.datasets import load_digits

    digits = load_digits()
    for at, (levels, label) in enumerate(zip(digits.images, digits.target, strict=True)):
        (folder := root / ("train" if at % 4 else "val") / str(label)).mkdir(0o755, True, True)
        image = Image.fromarray((levels * 15).astype(np.uint8)).convert("RGB")
        image.resize((_STORED_SIDE, _STORED_SIDE)).save(folder / f"{at}.jpg")


def _fast(folder: Path, train: bool, seed: int) -> Any:
    form: Any = {"size": _SIDE, "framework": "torch", "as_tuple": ("image", "label")}
    return feedbench.FastLoader(
        folder, batch_size=_BATCH, train=train, seed=seed, workers=1, **form
    )


def _torchvision(folder: Path, train: bool, seed: int) -> Any:
    from torch.utils.data import DataLoader
    from torchvision import datasets
    from torchvision import transforms as t

    steps = [t.RandomResizedCrop(_SIDE), t.RandomHorizontalFlip()]
    steps = steps if train else [t.Resize(_SIDE * 256 // 224), t.CenterCrop(_SIDE)]
    transform = t.Compose([*steps, t.ToTensor(), t.Normalize(MEAN.tolist(), STD.tolist())])
    return DataLoader(datasets.ImageFolder(folder, transform), _BATCH, shuffle=train)


def _trained(make: Callable[[Path, bool, int], Any], root: Path, seed: int) -> float:
    import torch
    from torch import nn

    torch.manual_seed(seed)
    torch.set_num_threads(1)
    layers = []
    for before, after in ((3, 16), (16, 32), (32, 64)):
        layers += [nn.Conv2d(before, after, 3, 2, 1), nn.BatchNorm2d(after), nn.ReLU()]
    network = nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(10))
    network(torch.zeros(2, 3, _SIDE, _SIDE))
    loader, optimiser = make(root / "train", True, seed), torch.optim.Adam(network.parameters())
    pace = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.005, _EPOCHS * len(loader))
    for epoch in range(_EPOCHS):
        getattr(loader, "set_epoch", int)(epoch)
        for images, labels in loader:
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(images), labels).backward()
            optimiser.step()
            pace.step()
    network.eval()
    right = [network(x).argmax(1) == y for x, y in make(root / "val", False, seed)]
    return torch.cat(right).float().mean().item()
