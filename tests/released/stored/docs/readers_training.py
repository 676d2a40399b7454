from feedbench import FastLoader

loader = FastLoader("photos/train", batch_size=64, rank=rank, world_size=world_size)
for epoch in range(90):
    loader.set_epoch(epoch)
    for batch in loader:
        images = torch.from_numpy(batch["image"]).permute(0, 3, 1, 2)
