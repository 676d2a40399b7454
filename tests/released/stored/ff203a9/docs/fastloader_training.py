from feedbench import FastLoader

form = {"framework": "torch", "as_tuple": ("image", "label")}
loader = FastLoader("photos/train", batch_size=64, rank=rank, world_size=world_size, **form)
for epoch in range(90):
    loader.set_epoch(epoch)
    for images, labels in loader:
        ...
