"""A user's training script, which waits for its data."""

import time

import torch


class Slow:
    def __call__(self, image):
        time.sleep(0.004)
        return image


class Images(torch.utils.data.Dataset):
    transform = Slow()

    def __len__(self):
        return 4096

    def __getitem__(self, index):
        return self.transform(torch.ones(3))


model = torch.nn.Linear(3, 1)
train_loader = torch.utils.data.DataLoader(Images(), batch_size=4, shuffle=True, num_workers=1)
for _epoch in range(90):
    for images in train_loader:
        model(images).square().mean().backward()
        time.sleep(0.002)
