"""Real steps, on CPU stand-ins. tools/gpu_checks.py has the checks that need a GPU."""

import pytest

import feedbench
from feedbench.system.gpus import nvml
from tests.support.fake_pynvml import GPU


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reader", "feed", "strategy"),
    [
        ("torch", "per-gpu", "DistributedDataParallel"),
        ("tfdata", "shared", "MirroredStrategy"),
        ("tfdata", "per-gpu", "MultiWorkerMirroredStrategy"),
        ("paddle", "per-gpu", "DataParallel"),
    ],
)
def test_the_loss_falls_and_the_replicas_agree(
    command, untidy, only_loopback, reader, feed, strategy
):
    sizes = "--gpus=3", "--batch-size=1", "--samples=14", "--epochs=2"
    if feed == "per-gpu":
        sizes = "--gpus=2", "--batch-size=2", "--samples=15", "--epochs=2"
    done = command("run", reader, f"--data={untidy}", "--device=cpu", f"--feed={feed}", *sizes)
    assert done.status == 0, done.output
    training, metrics = done.result["training"], done.result["metrics"]
    assert (training["strategy"], training["replicas_agree"]) == (strategy, True)
    assert training["replicas"] == done.result["scenario"]["gpus"]
    assert training["last_loss"] < training["first_loss"]
    assert metrics["samples"] == 2 * done.result["scenario"]["samples"]
    assert metrics["loader_cost_s"] == pytest.approx(metrics["step_s"] - metrics["cached_step_s"])
    assert f"--step-time {metrics['cached_step_s']:.4g} --host-share" in done.output


@pytest.mark.slow
@pytest.mark.parametrize("reader", ["torch", "tfdata", "paddle"])
def test_cuda_with_no_gpu_fails_with_its_reason_and_no_timing(command, untidy, monkeypatch, reader):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    done = command("run", reader, f"--data={untidy}", "--device=cuda")
    assert done.status == 3
    assert "does not reach a GPU: " in done.finding("cpu-fallback")["message"]
    assert set(done.result["metrics"].values()) == {None}
    assert done.result["series"]["steps"]["step_s"] == []


@pytest.mark.slow
def test_a_step_that_catches_its_import_error_cannot_hide_a_fallback(
    command, tmp_path, monkeypatch
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    (tmp_path / "quiet.py").write_text(
        "try: import paddle\nexcept Exception: pass\ndef step(batch): pass"
    )
    done = command("run", "plain.py:ten", "--device=cuda", f"--step={tmp_path}/quiet.py:step")
    assert done.finding("cpu-fallback")["evidence"]["framework"] == "paddle"


@pytest.mark.slow
def test_a_users_step_gets_tensors_and_a_process_group(command):
    done = command(
        "run", "plain.py:ten", "--device=cpu", "--step=steps.py:trains", "--gpus=2", "--epochs=1"
    )
    training = done.result["training"]
    assert training["last_loss"] < 0.01 * training["first_loss"]
    assert (training["framework"], training["replicas_agree"]) == ("torch", None)


@pytest.mark.slow
def test_a_user_configures_tensorflow_before_it_starts(command, only_loopback):
    file = "configures_tensorflow.py"
    words = "--device=cpu", f"--step={file}:make_step", "--gpus=2", "--epochs=1"
    done = command("run", f"{file}:build", *words)
    assert done.status == 0, done.output
    assert done.result["training"]["last_loss"] == 2  # A 1 from each rank.


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "gpus", "status", "words"),
    [
        ("fills_the_gpu", 2, 3, "device-error: The GPU of rank 1 ran out of memory"),
        ("misreads", 1, 3, "step-error: The step raised KeyError: 'picture' at"),
        ("returns_nothing", 1, 2, "--step must take a batch"),
    ],
)
def test_a_step_that_fails(command, step, gpus, status, words):
    done = command(
        "run", "plain.py:ten", "--device=cpu", f"--step=steps.py:{step}", f"--gpus={gpus}"
    )
    assert done.status == status
    assert words in done.output


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"device": "cpu", "step_time": 0.1}, "--step-time is for emulation"),
        ({"model": "resnet50"}, "needs --device"),
        (
            {"device": "cpu", "model": "resnet50", "workload": "speech"},
            "is for --workload classify",
        ),
        ({"device": "cpu", "step": "absent.py:step"}, "--step: the file absent.py does not exist"),
        ({"device": "cuda", "gpus": 4}, "--gpus 4 is more than the 1"),
    ],
)
def test_bad_usage(monkeypatch, options, words):
    monkeypatch.setattr(nvml, "visible", lambda: [GPU])
    with pytest.raises(feedbench.UsageError, match=words):
        feedbench.run("torch", **options)
