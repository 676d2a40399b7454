"""Real steps on a simulated GPU: their timing, their memory and their faults."""

from types import SimpleNamespace

import pytest

from feedbench.measure.protocol import Raised, Ready, Schedule, TimeCachedStep
from feedbench.measure.rank import devices
from feedbench.measure.supervisor import failure
from feedbench.measure.supervisor.sampling.gpu_sampler import GpuSampler
from feedbench.system.gpus import nvml
from tests.support.fake_pynvml import GPU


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

    def ensure_started(self):
        pass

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
            assert device.time_cached_step(TimeCachedStep(4))[:2] == (10, 2)
    assert [each.spent for each in sent] == [None, *[spent] * 3, (fetch_s, fetch_s), None]
