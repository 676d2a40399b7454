"""The recipes in examples/, with the real Lightning and datasets."""

import importlib
from collections import Counter

import pytest

import feedbench
from tests.support.paths import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    return importlib.import_module


def ids_of(loader):
    return [batch["id"].tolist() for batch in loader]


@pytest.mark.filterwarnings("ignore")  # Trainer's advice on workers and devices.
def test_the_lightning_recipe_gives_a_rank_the_batches_that_trainer_does(
    example, monkeypatch, tmp_path
):
    import lightning
    from lightning.pytorch.strategies import SingleDeviceStrategy

    class SecondOfThree(SingleDeviceStrategy):
        """With the patch below, enough for Trainer to shard, with no other process."""

        is_distributed = True

    class Recorder(lightning.LightningModule):
        def training_step(self, batch):
            trained.append(batch[0])

        def configure_optimizers(self):
            return None

    recipe, trained = example("lightning_data_module"), []
    monkeypatch.setenv("PL_GLOBAL_SEED", "5")
    place = {"num_replicas": 3, "rank": 1}
    monkeypatch.setattr(lightning.Trainer, "distributed_sampler_kwargs", place)
    lightning.Trainer(
        strategy=SecondOfThree(), max_epochs=2, barebones=True, default_root_dir=tmp_path
    ).fit(Recorder(), datamodule=recipe.Images(batch_size=32, workers=0))
    loader, measured = recipe.build(rank=1, world_size=3, seed=5, workers=0), []
    for epoch in range(2):
        loader.sampler.set_epoch(epoch)
        measured += [images for images, _ in loader]
    assert len(trained) == 22
    assert all(ours.equal(theirs) for ours, theirs in zip(measured, trained, strict=True))


def test_the_hugging_face_recipe_deals_whole_batches_and_pads_with_the_first(example, tmp_path):
    recipe = example("hugging_face_dataset")
    recipe.datasets.Dataset.from_dict({"id": range(50)}).save_to_disk(tmp_path)
    options = {"seed": 0, "data": str(tmp_path), "batch_size": 4, "workers": 0}
    alone = [each for batch in ids_of(recipe.build(0, 1, **options)) for each in batch]
    assert sorted(alone) == list(range(50))
    ranks = [ids_of(recipe.build(rank, 3, **options)) for rank in range(3)]
    dealt = [each for step in zip(*ranks, strict=True) for batch in step for each in batch]
    assert dealt == alone + alone[:10]


def test_the_hugging_face_recipe_shuffles_anew_each_epoch(example):
    loader = example("hugging_face_dataset").build(0, 2, seed=0, workers=0)
    first = ids_of(loader)
    loader.batch_sampler.set_epoch(1)
    assert ids_of(loader) != first


def test_a_bare_loader_gives_every_rank_all_of_the_data(example):
    images = example("lightning_data_module").bare(workers=0)
    assert sum(len(labels) for _, labels in images) == 1024
    texts = ids_of(example("hugging_face_dataset").bare(workers=0))
    assert Counter(each for batch in texts for each in batch) == Counter(range(1024))


@pytest.mark.parametrize("name", ["lightning_data_module", "hugging_face_dataset"])
def test_feedbench_runs_a_recipe_from_the_root_of_the_repository(name, monkeypatch):
    monkeypatch.chdir(ROOT)  # Where a folder has the name of Hugging Face's package.
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    target = f"examples/{name}.py:build"
    assert f"feedbench run {target} " in (ROOT / "docs/recipes.md").read_text()
    result = feedbench.run(target, epochs=1, workers=1, step_time=0.001)
    assert (result.status, result.metrics.samples) == ("ok", 1024)
