"""A training script as a user would write it, with no model. It writes a byte for each sample."""

import sys

from torch.utils.data import DataLoader
from torchvision import datasets, transforms

if __name__ == "__main__":
    augment = transforms.Compose(
        [
            transforms.RandomResizedCrop(224),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize([0.5] * 3, [0.25] * 3),
        ]
    )
    with open(sys.argv[2], "ab", buffering=0) as tally:
        photos = datasets.ImageFolder(sys.argv[1], augment, lambda label: tally.write(b".") * label)
        for _ in DataLoader(photos, 32, shuffle=True, num_workers=2):
            pass
