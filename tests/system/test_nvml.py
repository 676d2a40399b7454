import shutil
import subprocess

import pynvml
import pytest

from feedbench.history import plugin
from feedbench.model.result import Gpu
from feedbench.system.gpus import cuda_order, nvml
from tests.support.fake_pynvml import GIB, Card, install

SLICES = [
    Card("MIG-77aa", "NVIDIA H100 MIG 1g.10gb", 10 * GIB, instance_id=5),
    Card("MIG-77bb", "NVIDIA H100 MIG 3g.40gb", 40 * GIB, instance_id=2),
]
CARDS = [Card("GPU-aa10"), Card("GPU-aa20"), Card("GPU-bb30"), Card("GPU-cc40", instances=SLICES)]
LIBCUDA = """
#include <string.h>
int cuInit(int flags) { return 0; }
int cuDeviceGetCount(int *count) { *count = 2; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetUuid(char *uuid, int device) { memset(uuid, 0x33, 16); return 0; }
int cuDeviceGetUuid_v2(char *uuid, int device) { memset(uuid, device ? 0x11 : 0x22, 16); return 0; }
"""


@pytest.mark.parametrize("text", [str, str.encode], ids=["text", "old bindings' bytes"])
def test_a_gpu_is_described(monkeypatch, text):
    install(monkeypatch, CARDS[:1], cuda=12020, text=text)
    name = "NVIDIA H100 80GB HBM3"
    assert nvml.installed() == [Gpu(0, "GPU-aa10", name, 80 * GIB, "535.183.01", "12.2")]


def test_no_driver_is_no_gpu(monkeypatch):
    install(monkeypatch, CARDS, fault=pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)
    assert nvml.installed() == nvml.visible({}) == nvml.visible({"CUDA_VISIBLE_DEVICES": "0"}) == []
    assert nvml.usage("GPU-aa10") == (None, None)


def test_a_gpu_that_fell_off_the_bus_is_left_out(monkeypatch):
    install(monkeypatch, [Card("GPU-aa10", lost=True), Card("GPU-aa20")])
    assert [(gpu.index, gpu.uuid) for gpu in nvml.installed()] == [(1, "GPU-aa20")]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (None, "MIG-77aa"),
        ("3", "MIG-77aa"),
        ("0,GPU-c", "MIG-77aa"),
        ("MIG-77bb,MIG-77aa", "MIG-77bb"),
        ("", ""),
        ("-1", ""),
        ("NoDevFiles", ""),
        ("2,0", "GPU-bb30 GPU-aa10"),
        ("0, 1,", "GPU-aa10 GPU-aa20"),
        ("0,2,-1,1", "GPU-aa10 GPU-bb30"),
        ("1,4,0", "GPU-aa20"),
        ("1gpu,2", "GPU-aa20 GPU-bb30"),
        ("0,1,0", ""),
        ("GPU-b,GPU-aa2", "GPU-bb30 GPU-aa20"),
        ("GPU-b,GPU-aa,GPU-c", "GPU-bb30"),
        ("MIG-77bb", "MIG-77bb"),
        ("MIG-77", ""),
        ("MIG-GPU-cc40/5/0", "MIG-77aa"),
        ("MIG-GPU-cc40/6/0", ""),
    ],
)
def test_visible_devices_are_cudas(monkeypatch, value, expected):
    install(monkeypatch, CARDS)
    found = nvml.visible({} if value is None else {"CUDA_VISIBLE_DEVICES": value})
    assert [gpu.uuid for gpu in found] == expected.split()


def test_a_mig_instance_has_its_own_memory_and_no_utilisation(monkeypatch):
    install(monkeypatch, CARDS)
    [instance] = nvml.visible({"CUDA_VISIBLE_DEVICES": "MIG-77aa"})
    assert (instance.index, instance.memory_bytes) == (3, 10 * GIB)
    assert nvml.usage(instance.uuid) == (None, 2 * GIB)


def test_with_no_mig_instance_every_gpu_is_visible(monkeypatch):
    install(monkeypatch, CARDS[:3])
    assert [gpu.uuid for gpu in nvml.visible({})] == ["GPU-aa10", "GPU-aa20", "GPU-bb30"]


@pytest.mark.parametrize("own", SLICES, ids=["1g", "3g"])
def test_a_containers_mig_instance_is_not_taken_for_its_parent(monkeypatch, own):
    install(monkeypatch, [Card("GPU-cc40", instances=[own])])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("FEEDBENCH_DEVICE", "cuda")
    [gpu] = nvml.visible()
    assert (gpu.uuid, gpu.memory_bytes, nvml.usage(gpu.uuid)[1]) == (own.uuid, own.memory, 2 * GIB)
    assert plugin._device()["gpu"] == own.name  # It names the series in the history.


@pytest.mark.parametrize("taken", [["MIG-77bb"], ["MIG-77bb", "MIG-77aa"], ["GPU-aa20"]])
def test_cuda_says_which_of_several_mig_instances_it_takes(monkeypatch, taken):
    install(monkeypatch, CARDS, taken=taken)
    assert [gpu.uuid for gpu in nvml.visible({})] == taken


@pytest.mark.parametrize(("memory_v2", "used"), [(True, 2 * GIB), (False, 3 * GIB)])
def test_usage_leaves_out_the_drivers_reserve_where_it_can(monkeypatch, memory_v2, used):
    install(monkeypatch, CARDS, memory_v2=memory_v2)
    assert nvml.usage("GPU-aa20") == (0.87, used)
    assert nvml.usage("GPU-gone") == (None, None)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_mixed_models_are_numbered_as_cuda_numbers_them(monkeypatch, tmp_path):
    build = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(build, input=LIBCUDA, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    ask_cuda = cuda_order.uuids.__wrapped__
    slow, fast = ("GPU-" + "-".join(digit * n for n in (8, 4, 4, 4, 12)) for digit in "12")
    install(monkeypatch, [Card(slow, "Quadro P400"), Card(fast)])
    monkeypatch.setattr(cuda_order, "uuids", ask_cuda)
    first = {"CUDA_VISIBLE_DEVICES": "0"}
    assert [gpu.uuid for gpu in nvml.visible(first)] == [fast]
    assert [gpu.uuid for gpu in nvml.visible(first | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"})] == [slow]
