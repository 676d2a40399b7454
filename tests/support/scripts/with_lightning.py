"""A bare loader, which Lightning's Trainer shards and shuffles for each epoch."""

import lightning
import torch
from torch.utils.data import DataLoader


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch):
        return self.layer(batch["x"]).mean()

    def validation_step(self, batch):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.0)


rows = [{"id": index, "x": torch.ones(1)} for index in range(128)]
trainer = lightning.Trainer(accelerator="cpu", devices=2, logger=False, enable_checkpointing=False)
trainer.fit(Model(), DataLoader(rows, 8, shuffle=True), DataLoader(rows[:6], 3))
