"""Which GPUs a rank's loader gets. tools/gpu_checks.py checks the same on real ones."""

import os
import sys
from types import SimpleNamespace

import pytest

import feedbench
from feedbench.frameworks.registry import FRAMEWORKS
from feedbench.measure.protocol import Assignment
from feedbench.measure.rank import imports
from feedbench.measure.resolve import resolve
from feedbench.measure.spec import DEFAULT_ENV, ONE_HOST, LaunchSpec
from feedbench.measure.supervisor import assignments
from feedbench.model.scenario import Scenario
from tests.support.paths import LOADERS

OWN_LOADER = f"{LOADERS}/plain.py:ten"


def variables_of(target, **options):
    spec = LaunchSpec(resolve(target, options), None, {}, {}, "", DEFAULT_ENV, ONE_HOST, None)
    [(_, variables)] = assignments.of_ranks(spec, [[1, 2, 3]])
    return variables


@pytest.mark.parametrize(
    ("target", "options", "visible"),
    [
        (OWN_LOADER, {}, "2,3"),
        (OWN_LOADER, {"device": "cpu"}, "2,3"),
        ("torch", {}, ""),
        ("torch", {"device": "cpu"}, ""),
        ("torch", {"device": "cpu", "step": f"{LOADERS}/steps.py:trains"}, "2,3"),
        ("torch", {"device": "cuda"}, "2,3"),
        ("torch:pin=true", {}, "2,3"),
        ("paddle", {}, ""),
    ],
)
def test_gpus_are_hidden_only_from_code_known_not_to_need_them(
    monkeypatch, target, options, visible
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    assert variables_of(target, **options)["CUDA_VISIBLE_DEVICES"] == visible


def test_gpu_memory_is_taken_on_demand_unless_the_user_says_otherwise(monkeypatch):
    monkeypatch.delenv("TF_FORCE_GPU_ALLOW_GROWTH", raising=False)
    assert variables_of(OWN_LOADER)["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"
    monkeypatch.setenv("TF_FORCE_GPU_ALLOW_GROWTH", "false")
    assert variables_of(OWN_LOADER)["TF_FORCE_GPU_ALLOW_GROWTH"] == "false"


@pytest.fixture
def place(monkeypatch):
    """Import a stand-in for a framework in a rank."""

    def imported(name, rank, members, **layout):
        monkeypatch.setattr(imports, "_adapted", set())
        monkeypatch.setattr(imports.registry, "imported", lambda: [FRAMEWORKS[name]])
        monkeypatch.setitem(sys.modules, name, SimpleNamespace(__version__="1", **members))
        scenario = Scenario(target="", module="", function="", **{"gpus": 8} | layout)
        for _ in range(2):  # Once for each framework that a loader imports.
            imports.adapt(Assignment(scenario, rank, {}, {}, ""))

    return imported


@pytest.mark.parametrize(
    ("rank", "started", "chosen"),
    [(0, False, []), (3, False, [3]), (4, False, []), (6, False, [2]), (3, True, [])],
)
def test_torch_moves_to_the_ranks_gpu_only_as_cuda_starts(place, rank, started, chosen):
    waiting, devices = [], []
    cuda = SimpleNamespace(
        _lazy_call=waiting.append,
        is_initialized=lambda: started,
        device_count=lambda: 4,
        set_device=devices.append,
    )
    place("torch", rank, {"cuda": cuda})
    assert devices == []
    for call in waiting:
        call()
    assert devices == chosen


@pytest.mark.parametrize(
    ("rank", "layout", "users_choice", "claimed"),
    [
        (0, {}, "abcd", "a"),
        (6, {}, "abcd", "c"),
        (9, {"hosts": 2}, "abcd", "b"),
        (0, {"feed": "shared", "gpus": 2}, "abcd", "ab"),
        (0, {"feed": "shared"}, "abcd", "abcd"),
        (6, {}, "d", "d"),
        (6, {}, "", ""),
    ],
)
def test_tensorflow_starts_on_the_ranks_gpus(
    place, monkeypatch, rank, layout, users_choice, claimed
):
    visible, starts = [*"abcd"], []
    config = SimpleNamespace(
        list_physical_devices=lambda _: [*"abcd"],
        get_visible_devices=lambda _: visible,
        set_visible_devices=lambda gpus, _: visible.__init__(gpus),
    )
    context = SimpleNamespace(ensure_initialized=lambda: starts.append("".join(visible)))
    module = SimpleNamespace(context=lambda: context)
    monkeypatch.setitem(sys.modules, "tensorflow.python.eager.context", module)
    place("tensorflow", rank, {"config": config}, **layout)
    visible[:] = users_choice
    context.ensure_initialized()
    assert starts == [claimed]


@pytest.mark.parametrize(
    ("rank", "default", "chosen"), [(0, "gpu:0", []), (6, "gpu:0", ["gpu:2"]), (6, "cpu", [])]
)
def test_paddle_moves_to_the_ranks_gpu(place, monkeypatch, rank, default, chosen):
    monkeypatch.setattr(os, "environ", {})
    devices, device = [], SimpleNamespace(cuda=SimpleNamespace(device_count=lambda: 4))
    members = {"get_device": lambda: default, "set_device": devices.append, "device": device}
    place("paddle", rank, members)
    assert devices == chosen
    assert [f"gpu:{each}" for each in os.environ.values()] == chosen


@pytest.mark.slow
def test_torch_is_adapted_before_a_loaders_module_can_use_it():
    result = feedbench.run(f"{LOADERS}/for_torchrun.py:build", gpus=2, epochs=2, step_time=0)
    assert (result.status, result.metrics.samples) == ("ok", 32), result.findings
