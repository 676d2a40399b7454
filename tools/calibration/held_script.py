"""A script that reads photographs, or copies of them that it makes as it starts."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from torch.utils.data import DataLoader
from torchvision import datasets, transforms

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    if sys.argv[2] == "copies":
        originals = sorted(folder.glob("*/*.jpg"))[:4096]
        folder = Path(tempfile.mkdtemp(dir=folder.parent))
        (folder / "class").mkdir()
        for original in originals:
            shutil.copyfile(original, folder / "class" / original.name)
    augment = transforms.Compose([transforms.RandomResizedCrop(224), transforms.ToTensor()])
    loader = DataLoader(datasets.ImageFolder(folder, augment), 32, shuffle=True, num_workers=2)
    if "end" in sys.argv[3:]:
        os._exit(0)
    for _ in loader:
        pass
