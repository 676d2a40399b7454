"""The public names and what they take. Nothing here starts a run or imports a framework."""

import importlib
import inspect
import re

import numpy as np
import pytest

import feedbench

REQUIRED = inspect.Parameter.empty


def fast_loader(
    data,
    *,
    workload="classify",
    batch_size=None,
    rank=None,
    world_size=None,
    workers=None,
    seed=0,
    skip_bad=False,
    **settings,
):
    pass


SIGNATURES = {
    "run": lambda target, **options: None,
    "diagnose": lambda target, **options: None,
    "compare": lambda *targets, **options: None,
    "FastLoader": fast_loader,
    "FastLoader.set_epoch": lambda self, epoch: None,
    "Result.save": lambda self, path: None,
    "Result.load": lambda path: None,
    "Result.to_dict": lambda self: None,
    "Comparison.save": lambda self, path: None,
    "Comparison.load": lambda path: None,
    "Comparison.to_dict": lambda self: None,
    "Suite": lambda: None,
    "Suite.options": lambda self, gpus: None,
}
# The fields that must be given, and the others with their defaults.
RECORDS = {
    "Result": (
        "status scenario environment",
        {"schema": 1, "kind": "run", "findings": [], "hosts": [], "checks": []}
        | {"slowest_host": None, "training": None},
    ),
    "Comparison": (
        "results comparisons ranking",
        {"schema": 1, "kind": "compare", "ranked_on": "capacity_samples_per_s", "findings": []},
    ),
}
# Those that the real runs of test_released_runs.py leave out, since they exclude others.
OTHER_OPTIONS = [
    {"steps": 8, "skip_bad": True, "device": "emulated", "feed": "shared"},
    {"device": "cpu", "model": "small"},
    {"device": "cpu", "model": "resnet50"},
    {"device": "cuda", "step": "loaders.py:sound"},
    *({"workload": name} for name in ("classify", "segment", "detect", "speech", "voxels")),
    {"workload": "speech", "set": {"order": "sorted"}},
    {"workload": "speech", "set": {"order": "shuffled"}},
    {"workload": "voxels", "set": {"features": 3}},
]
SETTINGS = {
    "tfdata": "shuffle=256 shuffle_at=before|after cache=none|memory|file cache_at=before|after "
    "parallel=auto|2 prefetch=auto|0 interleave=2",
    "torch": "prefetch=1 persistent=true|false pin=true|false start=fork|forkserver|spawn "
    "transform=opencv|torchvision",
    "paddle": "mode=single|multiprocess|dataloader queue=1",
    "fast": "cache=none|decoded prefetch=1 workers=2 batch_size=2",
    "dali": "prefetch=1",
    "grain": "prefetch=1",
    "spdl": "prefetch=1",
    "webdataset": "shuffle=2",
}
TRACKS = "step_time peak_memory seconds_per_sample cpu_per_sample first_batch".split()


def test_the_public_names():
    names = "run compare diagnose FastLoader Result Comparison Suite UsageError".split()
    assert set(names) <= set(feedbench.__all__)
    assert all(callable(getattr(feedbench, name)) for name in names)
    assert issubclass(feedbench.UsageError, ValueError)
    assert re.match(r"\d+\.\d+", feedbench.__version__)


@pytest.mark.parametrize("name", SIGNATURES)
def test_parameters_keep_their_names_kinds_order_and_defaults(name):
    function = feedbench
    for part in name.split("."):
        function = getattr(function, part)
    then, now = (
        [(each.name, each.kind, each.default) for each in inspect.signature(of).parameters.values()]
        for of in (SIGNATURES[name], function)
    )
    assert [each for each in now if each in then] == then
    by_position = [each for each in then if each[1] <= inspect.Parameter.VAR_POSITIONAL]
    assert now[: len(by_position)] == by_position
    assert all(default is not REQUIRED for *_, default in set(now) - set(then))


@pytest.mark.parametrize(("name", "kind"), [("Result", "run"), ("Comparison", "compare")])
def test_a_record_is_built_from_its_fields_by_name(name, kind, stored):
    record = getattr(feedbench, name)
    required, defaults = RECORDS[name]
    loaded = record.load(stored / f"json/{kind}.json")
    least = record(**{field: getattr(loaded, field) for field in required.split()})
    assert {field: getattr(least, field) for field in defaults} == defaults
    assert record(**{field: getattr(loaded, field) for field in loaded.to_dict()}) == loaded


def passes_the_checks(function, target, **options):
    """Data is opened once the options are checked, so absent data stops it short of a launch."""
    with pytest.raises(feedbench.UsageError) as refused:
        function(target, data="absent-folder", **options)
    return "absent-folder" in str(refused.value)


@pytest.mark.parametrize("name", ["run", "compare", "diagnose"])
def test_keyword_options_are_taken(name, user):
    function = getattr(feedbench, name)
    for options in OTHER_OPTIONS:
        assert passes_the_checks(function, "fast", **options), options
    for options in ({"no_such_option": 1}, {"gpus": 0}, {"steps": 8, "epochs": 1}):
        assert not passes_the_checks(function, "fast", **options), options


@pytest.mark.parametrize("reader", SETTINGS)
def test_a_readers_settings_are_taken(reader, user):
    for key, values in (each.split("=") for each in SETTINGS[reader].split()):
        for value in values.split("|"):
            assert passes_the_checks(feedbench.run, f"{reader}:{key}={value}"), (key, value)
    assert not passes_the_checks(feedbench.run, f"{reader}:no_such_setting=1")


def ids(loader):
    return [int(sample) for batch in loader for sample in batch["id"]]


def test_fast_loader_shards_shuffles_and_batches(user):
    def loader(**options):
        return feedbench.FastLoader(user.folder / "photos", **options)

    [batch] = whole = loader()
    assert (batch["image"].shape, batch["image"].dtype) == ((8, 224, 224, 3), np.float32)
    assert (whole.classes, sorted(batch["label"])) == (["cat", "dog"], [0] * 4 + [1] * 4)
    ranks = [loader(rank=rank, world_size=2, batch_size=2, workers=1) for rank in (0, 1)]
    assert [len(rank) for rank in ranks] == [2, 2]
    assert sorted(ids(ranks[0]) + ids(ranks[1])) == [*range(8)]
    whole.set_epoch(0)
    assert ids(whole) == ids(loader(seed=0, prefetch=3, cache="none")) != ids(loader(seed=1))
    whole.set_epoch(1)
    assert ids(whole) != ids(loader())
    assert len(ids(loader(samples=20))) == 20
    with pytest.raises(feedbench.UsageError):
        loader(no_such_setting=1)


def test_fast_loader_skips_bad_files_with_a_warning(user):
    (user.folder / "photos/train/cat/empty.jpg").touch()
    with pytest.warns(UserWarning, match=r"empty\.jpg"):
        assert len(ids(feedbench.FastLoader("photos", skip_bad=True))) == 8


def test_fast_loader_takes_the_workloads_settings(user):
    user.restore("decoded", "sets")
    [batch] = feedbench.FastLoader("sets/voxels/data", workload="voxels", features=1)
    assert batch["features"].shape[1] == 1
    [batch] = feedbench.FastLoader("sets/speech/data", workload="speech", order="sorted")
    lengths = batch["spectrogram_length"].tolist()
    assert lengths == sorted(set(lengths))


def test_a_suite_needs_only_a_version_params_and_options():
    class Mine(feedbench.Suite):
        version = "1"
        params = (["loader.py:build"], [1])

        def options(self, gpus):
            return {}

    assert tuple(Mine().param_names) == ("reader", "gpus")
    assert Mine.timeout == 1800
    assert [getattr(Mine, f"track_{name}").rounds for name in TRACKS] == [5] * 5


def test_the_names_that_a_reader_imports():
    task = importlib.import_module("feedbench.pipelines.task")
    assert [*inspect.signature(task.Task.staged).parameters][:3] == ["rank", "world_size", "common"]
    assert [*inspect.signature(task.Keys).parameters][:2] == ["shard", "epoch"]
