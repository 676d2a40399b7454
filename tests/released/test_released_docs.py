"""The docs' examples as the release showed them, with only what they leave to the reader added."""

import json
import sys

import feedbench

DATASET_AND_MODEL = """
import torch
from torch.nn.parallel import DistributedDataParallel

class MyDataset(torch.utils.data.Dataset):
    def __init__(self, data):
        assert data == "s3://bucket/train"

    def __len__(self):
        return 64

    def __getitem__(self, index):
        return {"id": index, "x": torch.ones(3)}

class MyModel(torch.nn.Linear):
    def __init__(self):
        super().__init__(3, 1)

    def forward(self, id, x):
        return super().forward(x).square().mean()

"""
SIZED_LOADER = "def build(size, rank):\n    return [{'id': [rank]}] * (size == 224)\n"
# The reader example takes a staged index as its data, and only a reference reader is given one.
KEEP_THE_INDEX = """
import shutil
from feedbench.pipelines.task import Task

def staged(rank, world_size, common, original=Task.staged):
    shutil.copytree(common["data"], {kept!r}, dirs_exist_ok=True)
    return original(rank, world_size, common)

Task.staged = staticmethod(staged)
"""


def example(stored, name):
    return (stored / f"docs/{name}.py").read_text()


def test_a_dataloader_with_a_users_own_step(user, stored):
    for name, shown in (("loader.py", "measuring_loader"), ("train.py", "gpus_step")):
        (user.folder / name).write_text(DATASET_AND_MODEL + example(stored, shown))
    real = "--device=cpu", "--step=train.py:make_step", "--epochs=2"
    result = user.json("run", "loader.py:build", "--data=s3://bucket/train", *real)
    scenario, training = result["scenario"], result["training"]
    assert (scenario["batch_size"], scenario["workers"], scenario["device"]) == (32, 4, "cpu")
    assert (result["metrics"]["samples"], training["framework"]) == (128, "torch")
    assert training["last_loss"] < training["first_loss"]
    assert {"strategy", "model", "replicas", "replicas_agree"} <= training.keys()
    assert "frozen-order" not in [each["code"] for each in result["findings"]]


def test_measuring_from_python(user, stored):
    (user.folder / "loader.py").write_text(SIZED_LOADER)
    script = example(stored, "measuring_api").replace("gpus=4", "gpus=4, epochs=2")
    assert user.run(sys.executable, "-c", script).split()[0] == "ok"
    result = feedbench.Result.load("result.json")
    assert (result.scenario.step_time, result.metrics.samples) == (0.12, 8)


def test_comparing_from_python(user):
    """`feedbench.compare("torch", "fast", gpus=[1, 4])`, on less work."""
    quick = {"data": "photos", "batch_size": 2, "epochs": 1, "rounds": 1, "step_time": 0}
    comparison = feedbench.compare("torch", "fast", gpus=[1], **quick)
    assert isinstance(comparison, feedbench.Comparison)
    assert {row.target: row.status for row in comparison.ranking} == {"torch": "ok", "fast": "ok"}
    assert [result.metrics.samples for result in comparison.results] == [8, 8]


def test_training_with_fast_loader(user, stored):
    loop = example(stored, "readers_training").replace("range(90)", "range(2)")
    script = f"import torch\nrank, world_size = 1, 2\n{loop}\nprint([*images.shape])"
    assert json.loads(user.run(sys.executable, "-c", script)) == [4, 3, 224, 224]


def test_a_users_own_reader_delivers_each_sample_once(user, stored):
    hooks, kept = user.home / "hooks", user.folder / "index"
    hooks.mkdir()
    (hooks / "sitecustomize.py").write_text(KEEP_THE_INDEX.format(kept=str(kept)))
    path = ":".join(filter(None, [str(hooks), user.variables.get("PYTHONPATH")]))
    common = "--samples=8", "--batch-size=2", "--workers=0", "--seed=0", "--step-time=0"
    user.feedbench("run", "fast", "--data=photos", *common, "--epochs=1", PYTHONPATH=path)

    (user.folder / "reader.py").write_text(example(stored, "architecture_reader"))
    own = "reader.py:build:workload=classify", f"--data={kept}"
    result = user.json("run", *own, *common, "--gpus=2", "--epochs=2")
    assert result["metrics"]["samples"] == 16
    faults = {"duplicates", "padding", "frozen-order"}
    assert not faults & {each["code"] for each in result["findings"]}
