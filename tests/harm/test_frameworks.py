"""Native writers and trainers, with their default checkpoints and logs, leave nothing."""

import sys

import pytest

pytestmark = pytest.mark.slow

ROWS = """
import time, torch
class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 64
    def __getitem__(self, index):
        time.sleep(0.002)
        return {"x": torch.ones(4), "labels": torch.ones(1)}
"""
TORCH = """
import h5py, lightning, safetensors.torch as st
torch.save({"step": 1}, "best.pt")
st.save_file({"w": torch.ones(2)}, "model.safetensors")
with h5py.File("weights.h5", "w") as file:
    file["w"] = [1, 2]
assert torch.load("best.pt") == {"step": 1} and st.load_file("model.safetensors")["w"].sum() == 2
assert h5py.File("weights.h5")["w"][1] == 2

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)
    def training_step(self, batch):
        self.log("loss", loss := self.layer(batch["x"]).mean())
        return loss
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.0)

loader = torch.utils.data.DataLoader(Rows(), 4, shuffle=True, num_workers=1)
lightning.Trainer(max_epochs=9999, limit_train_batches=10).fit(Model(), loader)
"""
HUGGING_FACE = """
from transformers import Trainer, TrainingArguments

class Model(torch.nn.Linear):
    def forward(self, x, labels):
        return {"loss": super().forward(x).mean()}

arguments = TrainingArguments(max_steps=10**6, per_device_train_batch_size=2, save_steps=50)
Trainer(Model(4, 1), arguments, train_dataset=Rows()).train()
"""
KERAS = """
import keras, tensorflow as tf
variable = tf.Variable(1.0)
manager = tf.train.CheckpointManager(tf.train.Checkpoint(v=variable), "checkpoints", max_to_keep=1)
manager.save(), manager.save()
variable.assign(2.0)
tf.train.Checkpoint(v=variable).restore(tf.train.latest_checkpoint("checkpoints"))
assert variable.numpy() == 1.0

model = keras.Sequential([keras.Input([4]), keras.layers.Dense(1)])
model.compile("sgd", "mse")
rows = tf.data.Dataset.from_tensors((tf.ones(4), 1.0)).repeat(1024).batch(4)
saving = keras.callbacks.ModelCheckpoint("model.keras"), keras.callbacks.CSVLogger("log.csv")
model.fit(rows, epochs=9999, callbacks=[*saving, keras.callbacks.BackupAndRestore("backup")])
"""
PADDLE = """
import time, numpy as np, paddle

class Rows(paddle.io.Dataset):
    def __len__(self):
        return 64
    def __getitem__(self, index):
        time.sleep(0.002)
        return np.ones(4, "float32"), np.ones(1, "float32")

model = paddle.Model(paddle.nn.Linear(4, 1))
model.prepare(paddle.optimizer.SGD(parameters=model.parameters()), paddle.nn.MSELoss())
model.fit(Rows(), batch_size=4, epochs=9999, num_workers=1, save_dir="output")
"""


@pytest.mark.parametrize(
    ("script", "existing", "made"),
    [
        (ROWS + TORCH, ["best.pt", "model.safetensors", "weights.h5"], "lightning_logs/version_0"),
        (ROWS + HUGGING_FACE, ["trainer_output/checkpoint-50/model.safetensors"], None),
        (KERAS, ["checkpoints/ckpt-2.index", "model.keras", "log.csv"], "backup"),
        (PADDLE, ["output/0.pdparams"], "output/1.pdparams"),
    ],
    ids=["torch and Lightning", "Hugging Face", "TensorFlow and Keras", "Paddle"],
)
def test_a_trainer_is_profiled_unedited(project, script, existing, made):
    project.write("train.py", script)
    for name in existing:
        project.write(name, "three weeks of training")
    done = project.run("profile", "--", sys.executable, "train.py")
    assert done.status == 0, done.output
    assert done.result["metrics"]["cached_step_s"] > 0
    assert {*existing, made or existing[0]} <= project.paths(done)
