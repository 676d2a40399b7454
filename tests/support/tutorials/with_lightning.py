"""The same model under Lightning, which starts its ranks after the loaders have been made."""

import json
import sys
from pathlib import Path

import lightning
import torch
from with_torch import Net, train_loader, val_loader


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net, self.epochs = Net(), [[] for _ in range(5)]

    def training_step(self, batch):
        images, labels, ids = batch
        self.epochs[self.current_epoch] += ids.tolist()
        return torch.nn.functional.cross_entropy(self.net(images), labels)

    def validation_step(self, batch):
        images, labels, _ = batch
        self.log("accuracy", (self.net(images).argmax(1) == labels).float().mean())

    def on_train_end(self):
        report = {
            "epochs": self.epochs,
            "accuracy": self.trainer.callback_metrics["accuracy"].item(),
        }
        Path(f"{self.global_rank}.json").write_text(json.dumps(report))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.05)


if __name__ == "__main__":
    torch.manual_seed(0)
    how = {"strategy": sys.argv[2], "devices": 1 if sys.argv[2] == "auto" else 2}
    trainer = lightning.Trainer(max_epochs=5, accelerator="cpu", logger=False, **how)
    trainer.fit(model := Model(), train_loader, val_loader)
    if trainer.world_size == 1:
        assert trainer.validate(model, val_loader)[0]["accuracy"] > 0.9
