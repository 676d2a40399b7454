"""The new public names, options and settings. Nothing here starts a run or imports a framework."""

import inspect

import pytest

import feedbench

from ..test_released_api import REQUIRED, passes_the_checks


def fast_loader(
    data,
    *,
    field=None,
    data_root=None,
    framework="numpy",
    as_tuple=None,
    train=True,
    size=None,
    mean=None,
    std=None,
    transform=None,
    **settings,
):
    pass


SIGNATURES = {
    "profile": lambda target, **options: None,
    "tune": lambda target, **options: None,
    "Tuning.save": lambda self, path: None,
    "Tuning.load": lambda path: None,
    "Tuning.to_dict": lambda self: None,
    "FastLoader": fast_loader,
    "FastLoader.repeat": lambda self: None,
    "FastLoader.state_dict": lambda self: None,
    "FastLoader.load_state_dict": lambda self, state: None,
}
SHARED_OPTIONS = [
    {"storage": "s3"},
    {"storage": "nfs,latency=500us"},
    {"storage": "latency=30ms,bandwidth=80MB/s,cpu=0.15ms"},
    *({"gpu_model": name} for name in ("v100", "a100", "h100")),
    {"workload": "video", "gpu_model": "h100"},
    {"field": ["image=scan", "label=grade"], "data_root": "photos"},
]
HOST = {"gpus": 8, "host": "cores=96,memory=1TiB,shm=1GiB,read=2GB/s"}
OWN_OPTIONS = {
    "run": [HOST],
    "compare": [],
    "diagnose": [],
    "profile": [{"step_time": 0.12}],
    "tune": [HOST, {"vary": {"prefetch": [1, 2]}, "allow_reorder": True, "budget": 60}],
}
READER_SETTINGS = {
    "tfdata": "transform=exact|native",
    "torch": "transform=v2",
    "paddle": "",
    "fast": "decode=exact|scaled",  # `cropped` needs a library that few hosts have.
    "dali": "",
    "grain": "transform=shared|native",
    "spdl": "transform=shared|native",
    "webdataset": "",
}
WORKLOAD_SETTINGS = {
    "classify": "dtype=float32|uint8",
    "segment": "dtype=float32|uint8",
    "detect": "dtype=float32|uint8",
    "text": "batching=padded|bucketed|packed length=8 tokenizer=tokenizer.json",
    "video": "order=shuffled|sequential",
}


def each_setting(text):
    for key, values in (each.split("=") for each in text.split()):
        yield from (f"{key}={value}" for value in values.split("|"))


def test_the_public_names():
    names = ["profile", "tune", "Tuning"]
    assert set(names) <= set(feedbench.__all__)
    assert all(callable(getattr(feedbench, name)) for name in names)


@pytest.mark.parametrize("name", SIGNATURES)
def test_parameters_keep_their_names_kinds_and_defaults(name):
    function = feedbench
    for part in name.split("."):
        function = getattr(function, part)
    then, now = (
        [(each.name, each.kind, each.default) for each in inspect.signature(of).parameters.values()]
        for of in (SIGNATURES[name], function)
    )
    assert set(then) <= set(now)
    by_position = [each for each in then if each[1] <= inspect.Parameter.VAR_POSITIONAL]
    assert now[: len(by_position)] == by_position
    assert all(default is not REQUIRED for *_, default in set(now) - set(then))


def test_a_tuning_is_built_from_its_fields_by_name(written):
    least = feedbench.Tuning(status="failed", results=[], trials=[])
    defaults = {"schema": 1, "kind": "tune", "confirmed": False, "paste": [], "findings": []}
    absent = "baseline best offered speed_ratio memory_ratio loader forecast".split()
    defaults |= dict.fromkeys(absent)
    assert {field: getattr(least, field) for field in defaults} == defaults
    loaded = feedbench.Tuning.load(written / "json/tune.json")
    fields = {field: getattr(loaded, field) for field in loaded.to_dict()}
    assert feedbench.Tuning(**fields) == loaded


@pytest.mark.parametrize("name", OWN_OPTIONS)
def test_keyword_options_are_taken(name, user):
    function = getattr(feedbench, name)
    for options in SHARED_OPTIONS + OWN_OPTIONS[name]:
        assert passes_the_checks(function, "fast", **options), options
    for options in ({"no_such_option": 1}, {"storage": "tape"}, {"gpu_model": "abacus"}):
        assert not passes_the_checks(function, "fast", **options), options


@pytest.mark.parametrize("reader", READER_SETTINGS)
def test_a_readers_settings_are_taken(reader, user):
    for setting in each_setting(f"{READER_SETTINGS[reader]} in_flight=4 storage=s3|nfs"):
        assert passes_the_checks(feedbench.run, f"{reader}:{setting}"), setting


@pytest.mark.parametrize("workload", WORKLOAD_SETTINGS)
def test_a_workloads_settings_are_taken(workload, user):
    (user.folder / "tokenizer.json").write_text("{}")
    for setting in each_setting(WORKLOAD_SETTINGS[workload]):
        assert passes_the_checks(feedbench.run, f"fast:{setting}", workload=workload), setting
    assert not passes_the_checks(feedbench.run, "fast:no_such_setting=1", workload=workload)
