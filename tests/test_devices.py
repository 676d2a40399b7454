"""Real steps, on CPU stand-ins. tools/gpu_checks.py has the checks that need a GPU."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import feedbench
from feedbench.history.launches import unavailable
from feedbench.history.switches import options_for
from feedbench.measure.protocol import Raised, Ready, Repeat, Schedule
from feedbench.measure.rank import devices
from feedbench.measure.supervisor import failure
from feedbench.measure.supervisor.gpu_sampler import GpuSampler
from feedbench.model.result import Gpu
from feedbench.system import nvml

GPU = Gpu(0, "GPU-1", "NVIDIA T4", 2**34, "580.1", "13.0")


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


@pytest.mark.parametrize("framework", ["torch", "tensorflow", "paddle"])
def test_every_model_learns_and_takes_a_short_batch(framework, tmp_path):
    probe = [sys.executable, Path(__file__).with_name("model_probe.py"), framework, tmp_path]
    done = subprocess.run(probe, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    losses = json.loads(done.stdout.splitlines()[-1])
    assert [name for name, each in losses.items() if not each[-1] < each[0]] == []


@pytest.mark.parametrize("reader", ["torch", "tfdata", "paddle"])
def test_cuda_with_no_gpu_fails_with_its_reason_and_no_timing(command, untidy, monkeypatch, reader):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    done = command("run", reader, f"--data={untidy}", "--device=cuda")
    assert done.status == 3
    assert "does not reach a GPU: " in done.finding("cpu-fallback")["message"]
    assert set(done.result["metrics"].values()) == {None}
    assert done.result["series"]["steps"]["step_s"] == []


def test_a_step_that_catches_its_import_error_cannot_hide_a_fallback(
    command, tmp_path, monkeypatch
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    (tmp_path / "quiet.py").write_text(
        "try: import paddle\nexcept Exception: pass\ndef step(batch): pass"
    )
    done = command("run", "plain.py:ten", "--device=cuda", f"--step={tmp_path}/quiet.py:step")
    assert done.finding("cpu-fallback")["evidence"]["framework"] == "paddle"


def test_a_users_step_gets_tensors_and_a_process_group(command):
    done = command(
        "run", "plain.py:ten", "--device=cpu", "--step=steps.py:trains", "--gpus=2", "--epochs=1"
    )
    training = done.result["training"]
    assert training["last_loss"] < 0.01 * training["first_loss"]
    assert (training["framework"], training["replicas_agree"]) == ("torch", None)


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
    ("error", "code"),
    [
        ("RuntimeError: cuDNN error: CUDNN_STATUS_NOT_INITIALIZED", "device-error"),
        ("UnknownError: Failed to get convolution algorithm.", "device-error"),
        ("ResourceExhaustedError: OOM when allocating tensor on /device:GPU:0", "device-error"),
        ("MemoryError: Out of memory error on GPU 0. Cannot allocate 2GB", "device-error"),
        ("ResourceExhaustedError: OOM when allocating tensor on /device:CPU:0", "step-error"),
        ("ray.exceptions.OutOfMemoryError: Task was killed", "step-error"),
        ("MemoryError: Unable to allocate 9 GiB", "step-error"),
    ],
)
def test_only_the_gpus_own_faults_are_device_errors(error, code):
    finding = failure.raised(3, Raised("step-error", error, ""), 5, "").finding
    assert (finding.code, finding.evidence["rank"]) == (code, 3)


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


def test_asv_skips_counts_that_the_host_lacks_but_never_a_host_with_no_gpu(monkeypatch):
    monkeypatch.setenv("FEEDBENCH_DEVICE", "cuda")
    monkeypatch.setattr(nvml, "visible", lambda: [GPU])
    assert unavailable("torch", gpus=1) is None
    assert unavailable("torch", gpus=4) == "4 GPUs are more than this host's 1"
    monkeypatch.setattr(nvml, "visible", list)
    assert unavailable("torch", gpus=4) is None
    both = {"step_time": 0.1, "model": "resnet50"}
    assert options_for("cuda", both) == {"model": "resnet50", "device": "cuda"}
    assert options_for("emulated", both) == {"step_time": 0.1, "device": "emulated"}


def test_a_gpus_peak_leaves_out_what_others_held(monkeypatch):
    readings = iter([(0.0, 100), (0.5, 700), (0.7, 400)])
    monkeypatch.setattr(nvml, "usage", lambda uuid: next(readings))
    watch = GpuSampler([])
    watch._gpus, watch._before, watch._peaks = [GPU], [nvml.usage("")[1]], [0]
    stops = iter([False, False, True])
    watch._stopping = SimpleNamespace(wait=lambda _: next(stops))
    watch._run()
    [use] = watch.use(-1e12, 1e12)
    assert (use.utilization, use.peak_memory_bytes) == (pytest.approx(0.6), 600)


class SimulatedGpu:
    """The host takes 2 s to start a step, which ends 10 s after it began."""

    framework = strategy = model = None

    def __init__(self):
        self.clock, self.busy_until, self.steps = 1.0, 0.0, 0

    def copy(self, batches):
        return batches

    def launch(self, batches):
        self.busy_until, self.clock, self.steps = self.clock + 10, self.clock + 2, self.steps + 1

    def wait(self):
        self.clock = max(self.clock, self.busy_until)

    def checksums(self):
        return []


@pytest.mark.parametrize(("fetch_s", "spent"), [(3, (10, 0)), (8, (10, 0)), (13, (15, 5))])
def test_fetching_overlaps_an_asynchronous_step_in_every_phase(monkeypatch, fetch_s, spent):
    gpu, sent = SimulatedGpu(), []
    monkeypatch.setattr(devices, "time", SimpleNamespace(monotonic=lambda: gpu.clock))
    device = devices.RealDevice(gpu, asynchronous=True)
    for computes in (False, True, True, True, False, False):
        gpu.clock += fetch_s
        order = Schedule(0, 0, 0, 0, computes, computes)
        device.step(Ready(0, 1, gpu.clock, fetch_s), False, [1], sent.append, lambda o=order: o)
        if len(sent) == 1:
            assert device.repeat(Repeat(4))[:2] == (10, 2)
    assert [each.spent for each in sent] == [None, *[spent] * 3, (fetch_s, fetch_s), None]
