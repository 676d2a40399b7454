"""The pipeline of torchvision's ImageNet example, with one more transform."""

from torch.utils.data import DataLoader
from torchvision import datasets, transforms


def build(data, batch_size=8):
    steps = transforms.RandomResizedCrop(224), transforms.RandomInvert(1), transforms.ToTensor()
    return DataLoader(datasets.ImageFolder(data, transforms.Compose(steps)), batch_size, True)
