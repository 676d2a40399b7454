import importlib.machinery
import importlib.metadata
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pynvml
import pytest

from feedbench import cli
from feedbench.measure.installs import compute_runner
from feedbench.measure.installs.examination import explain_fallback
from feedbench.system.gpus import nvml
from tests.support import fake_pynvml
from tests.support.fake_frameworks import framework, package
from tests.support.fake_pynvml import Card
from tests.support.paths import ROOT, STORED_RUN
from tests.support.processes import FEEDBENCH, Outcome

FIXTURES = STORED_RUN.parent
H100 = [Card("GPU-aa10"), Card("GPU-aa20")]
GPU_BUILDS = ["torch", "tensorflow", "paddlepaddle-gpu"]
TF_NEEDS = ['nvidia-cudnn-cu12>=9; extra == "and-cuda"']
SLEEPER = (
    "child = subprocess.Popen(['sleep', '60'], start_new_session={escapes}); "
    "print(os.getpid(), child.pid, file=open({file!r}, 'w'), flush=True); "
)


class FromPath:
    """Keeps feedbench's own dependencies importable while they are off the path."""

    def __init__(self, folders):
        self._folders = folders

    def find_spec(self, name, path, target=None):
        return None if path else importlib.machinery.PathFinder.find_spec(name, self._folders)


@pytest.fixture
def site(tmp_path, monkeypatch):
    """The only folder of packages, on a host with no GPU."""
    folder = tmp_path / "site"
    package(folder, "numpy", "2.4.6")
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "feedbench").symlink_to(ROOT / "feedbench")
    standard = Path(os.__file__).parent
    path = [folder, tmp_path / "own", standard, standard / "lib-dynload"]
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, FromPath(sys.path)])
    monkeypatch.setattr(sys, "path", [*map(str, path)])
    monkeypatch.setattr(nvml, "_PCI_DEVICES", tmp_path / "pci")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.chdir(tmp_path)
    fake_pynvml.install(monkeypatch, [], fault=pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)
    return folder


@pytest.fixture
def gpus(site, monkeypatch):
    def plug(cards=H100, **driver):
        fake_pynvml.install(monkeypatch, cards, **driver)

    plug()
    return plug


@pytest.fixture
def doctor(site, monkeypatch, capsys):
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(*args, saved="now.json"):
        importlib.invalidate_caches()
        monkeypatch.setattr(sys, "argv", ["feedbench", "doctor", "--json", saved, *map(str, args)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        result = json.loads(Path(saved).read_text()) if Path(saved).exists() else None
        return Outcome(ended.value.code, "".join(capsys.readouterr()), result)

    return run


def codes(outcome):
    return [(each["severity"], each["code"]) for each in outcome.result["findings"]]


def fallback(outcome, *reasons, code="cpu-fallback"):
    found = outcome.finding(code)
    assert (outcome.status, found["severity"]) == (1, "error")
    assert found["evidence"]["reasons"] == list(reasons)
    assert found["message"] in outcome.output
    return found["message"]


def all_ended(file):
    def alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    pids, deadline = [*map(int, file.read_text().split())], time.monotonic() + 5
    while any(map(alive, pids)) and time.monotonic() < deadline:
        time.sleep(0.02)
    return len(pids) == 2 and not any(map(alive, pids))


@pytest.mark.slow
def test_a_real_framework_is_probed():
    if not importlib.util.find_spec("torch"):
        pytest.skip("needs torch")
    found = compute_runner.probe("torch", 180)
    assert found.version.startswith(importlib.metadata.version("torch"))
    assert found.stage == "convolution"
    assert found.outcome == ("gpu" if nvml.visible() and found.build == "cuda" else "cpu")


@pytest.mark.slow
def test_each_framework_computes_on_each_gpu(site, gpus, doctor):
    for name in GPU_BUILDS:
        framework(site, name, cuda="13.2", gpus=2)
    found = doctor("--require-gpu")
    assert (found.status, codes(found)) == (0, [])
    assert found.output.count("a matmul and a convolution ran on 2 GPUs") == 3
    assert (found.result["schema"], found.result["kind"]) == (1, "doctor")
    assert found.result["environment"]["frameworks"]["torch"]["cuda"] == "13.2"
    assert [gpu["uuid"] for gpu in found.result["environment"]["gpus"]] == ["GPU-aa10", "GPU-aa20"]


@pytest.mark.slow
def test_no_gpu_is_information_unless_one_is_required(site, doctor):
    framework(site, "paddlepaddle")
    found = doctor()
    assert (found.status, codes(found)) == (0, [("info", "no-gpu")])
    assert "paddlepaddle-gpu" in fallback(doctor("--require-gpu"), "cpu-build", "no-gpu")


def test_no_framework_does_not_pass_for_a_gpu(site, gpus, doctor):
    (site / "tensorflow").mkdir()  # As an uninstall can leave it.
    assert codes(doctor()) == [("info", "no-framework")]
    fallback(doctor("--require-gpu"), "no-framework")


@pytest.mark.slow
@pytest.mark.parametrize("name", GPU_BUILDS)
def test_a_listed_gpu_is_not_enough(site, gpus, doctor, name):
    framework(site, name, cuda="13.0", gpus=1, matmul="gpu = None")
    assert "a matmul meant for GPU 0 ran on the CPU" in fallback(doctor(), "unknown")


@pytest.mark.slow
def test_a_wrong_answer_fails(site, gpus, doctor):
    framework(site, "paddlepaddle-gpu", cuda="12.9", gpus=1, matmul="value = 0")
    assert "gave 0 in place of 16" in fallback(doctor(), "raised")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hooks", "words"),
    [
        ({"convolution": "raise RuntimeError('CUDNN_STATUS_NOT_INITIALIZED')"}, "different cuDNN"),
        ({"matmul": "raise RuntimeError('CUDA error: out of memory')"}, "holds the GPU"),
        ({"matmul": "assert gpu == 0, 'uncorrectable ECC error'"}, "a matmul on GPU 1 failed"),
    ],
)
def test_a_gpu_that_is_reached_and_fails_is_a_device_error(site, gpus, doctor, hooks, words):
    framework(site, "torch", cuda="13.0", gpus=2, **hooks)
    message = fallback(doctor(), "raised", code="device-error")
    assert words in message and "uninstall" not in message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (("tensorflow", "2.22.0"), ("tensorflow-cpu", "2.22.0")),
        (("paddlepaddle-gpu", "3.3.1"), ("paddlepaddle", "3.3.1")),
        (("torch", "2.16.0"), ("torch", "2.16.0+cpu")),
    ],
)
def test_builds_installed_over_each_other(site, gpus, doctor, first, second):
    framework(site, *first, cuda="12.9", gpus=2)
    framework(site, *second)
    assert f"files are those of {' '.join(second)}." in fallback(doctor(), "cpu-build", "overlap")
    framework(site, *first, cuda="12.9", gpus=2)
    found = doctor()
    assert (found.status, codes(found)) == (0, [("warning", "overlapping-installs")])
    assert f"files are those of {' '.join(first)}." in found.output


@pytest.mark.slow
def test_files_lost_to_the_uninstall_of_an_overlapping_build(site, doctor):
    framework(site, "tensorflow-cpu")
    (site / "tensorflow" / "__init__.py").unlink()
    message = fallback(doctor(), "raised", code="broken-framework")
    assert "its files are gone" in message and "Uninstall tensorflow-cpu" in message


@pytest.mark.slow
def test_a_cpu_build_that_comes_first_on_the_path(site, gpus, doctor):
    framework(site, "torch", "2.16.0+cpu")
    framework(site.parent / "system", "torch", "2.11.0+cu130", cuda="13.0", gpus=2)
    sys.path.append(str(site.parent / "system"))
    assert "before torch 2.11.0+cu130 in" in fallback(doctor(), "cpu-build", "shadowed")


@pytest.mark.slow
def test_a_folder_that_is_on_the_path_twice_is_one_install(site, gpus, doctor):
    framework(site, "torch", cuda="13.0", gpus=2)
    (site.parent / "lib64").symlink_to(site)
    sys.path.append(str(site.parent / "lib64"))
    assert codes(doctor()) == []


@pytest.mark.slow
def test_missing_cuda_libraries_are_named(site, gpus, doctor):
    log = "dso_loader.cc:73] Could not load dynamic library 'libcudnn.so.9'; dlerror: ..."
    framework(site, "tensorflow", "2.22.0", cuda="12", start=f"print({log!r}, file=sys.stderr)")
    message = fallback(doctor(), "missing-libraries")
    assert "libcudnn.so.9" in message and "'tensorflow[and-cuda]==2.22.0'" in message


@pytest.mark.slow
def test_a_driver_is_too_old_only_across_a_major_version(site, gpus, doctor):
    gpus(cuda=12020)
    framework(site, "torch", cuda="13.0", start="raise RuntimeError('no')")
    assert "supports CUDA up to 12.2, too old for CUDA 13.0" in fallback(doctor(), "old-driver")
    framework(site, "torch", cuda="12.8", start="raise RuntimeError('Error 802: not initialized')")
    assert "Error 802" in fallback(doctor(), "unknown")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("capability", "architectures", "words"),
    [
        ((12, 0), ["sm_75", "sm_80", "sm_90"], "is too new for"),
        ((7, 0), ["sm_75", "sm_90", "compute_90"], "is too old for"),
        ((12, 0), ["sm_75", "compute_90"], None),
        ((8, 9), ["sm_86", "sm_90"], None),
    ],
)
def test_a_gpu_that_the_build_has_no_code_for(site, gpus, doctor, capability, architectures, words):
    gpus([Card("GPU-aa10", capability=capability)])
    framework(site, "torch", cuda="12.6", gpus=1, architectures=architectures, matmul="1 / 0")
    if words:
        assert words in fallback(doctor(), "raised", "architecture")
    else:
        fallback(doctor(), "raised")


@pytest.mark.slow
def test_hidden_devices(site, gpus, doctor, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    framework(site, "torch", cuda="13.0")
    assert "CUDA_VISIBLE_DEVICES='' hides the 2 GPUs" in fallback(doctor(), "hidden-devices")


def test_a_containers_mig_instance_is_shown_with_its_memory(site, gpus, doctor):
    own = fake_pynvml.Card("MIG-77aa", "H100 MIG 1g.10gb", 10 * 2**30, instance_id=5)
    gpus([fake_pynvml.Card("GPU-cc40", instances=[own])])
    done = doctor()
    assert "H100 MIG 1g.10gb, 10" in done.output
    assert done.result["driver"]["capabilities"] == [[9, 0]]
    environment = done.result["environment"] | {"gpus": done.result["driver"]["visible"]}
    run = json.loads((FIXTURES / "run.json").read_text()) | {"environment": environment}
    Path("run.json").write_text(json.dumps(run))
    assert "environment-changed" not in doctor("--since", "run.json").output
    own.name = "H100 MIG 3g.40gb"
    assert "MIG 1g.10gb, is 1 x H100 MIG 3g.40gb" in doctor("--since", "run.json").output


@pytest.mark.slow
def test_a_gpu_without_a_working_driver_is_not_no_gpu(site, doctor, monkeypatch):
    framework(site, "torch", cuda="13.0")
    for slot, kind in (("gpu", "0x030200"), ("its-audio", "0x040300")):
        (device := site.parent / "pci" / slot).mkdir(parents=True)
        (device / "vendor").write_text("0x10de\n")
        (device / "class").write_text(f"{kind}\n")
    assert "the PCI bus has 1 NVIDIA GPU" in fallback(doctor(), "no-driver")
    fake_pynvml.install(monkeypatch, [], fault=pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH)
    assert "version mismatch" in fallback(doctor(), "driver-fault")


@pytest.mark.slow
def test_a_gpu_that_nvml_does_not_know(site, doctor):
    framework(site, "torch", cuda="12.6", gpus=1)
    assert codes(doctor("--require-gpu")) == []
    framework(site, "torch", cuda="12.6", gpus=1, matmul="1 / 0")
    fallback(doctor(), "raised")


@pytest.mark.slow
def test_broken_requirements_warn_until_they_break_the_framework(site, gpus, doctor):
    needs = ["numpy<2", "toolkit[fft]", "absent; extra == 'docs'", "absent; os_name == 'nt'", "a b"]
    package(site, "toolkit", "13.0", ["cufft==12.1; extra == 'fft'", "torch"])
    package(site, "unrelated", "1.0", ["absent"])
    framework(site, "torch", cuda="13.0", gpus=2, requires=needs)
    found = doctor()
    assert (found.status, codes(found)) == (0, [("warning", "broken-requirement")])
    assert found.finding("broken-requirement")["evidence"]["unmet"] == [
        {"package": "torch 2.16.0", "requirement": "numpy<2", "installed": "2.4.6"},
        {"package": "toolkit 13.0", "requirement": "cufft==12.1", "installed": None},
    ]
    framework(site, "torch", requires=needs, imported="import cufft")
    message = fallback(doctor(), "raised", "broken-requirement")
    assert "No module named 'cufft'" in message and "numpy<2, but 2.4.6 is installed" in message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "outcome", "words"),
    [
        ("os.kill(os.getpid(), signal.SIGSEGV)", "crashed", "its import crashed (signal 11"),
        ("sys.exit(0)", "crashed", "exit status 0"),
        ("time.sleep(60)", "hung", "its import hung (no answer within 2 s)"),
        ("raise OSError('libfoo.so')", "raised", "its import failed (OSError: libfoo.so)"),
    ],
)
def test_a_framework_that_dies_leaves_nothing_and_stops_no_other(
    site, doctor, ending, outcome, words
):
    pids = site.parent / "pids"
    start = SLEEPER.format(file=str(pids), escapes=outcome == "hung")
    framework(site, "torch", imported=start + ending)
    framework(site, "paddlepaddle")
    found = doctor("--timeout", 2 if outcome == "hung" else 60)
    assert words in fallback(found, outcome, code="broken-framework")
    assert [each["probe"]["outcome"] for each in found.result["frameworks"]] == [outcome, "cpu"]
    assert all_ended(pids)


@pytest.mark.slow
def test_an_interrupt_ends_the_probe(tmp_path):
    pids = tmp_path / "pids"
    start = SLEEPER.format(file=str(pids), escapes=False)
    framework(tmp_path, "torch", imported=start + "time.sleep(60)")
    variables = os.environ | {"PYTHONPATH": str(tmp_path)}
    with subprocess.Popen([*FEEDBENCH, "doctor"], env=variables) as process:
        while process.poll() is None and not (pids.exists() and pids.read_text()):
            time.sleep(0.02)
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert all_ended(pids)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "second", "uninstalled"),
    [
        (("tensorflow", "2.22.0"), ("tensorflow-cpu", "2.21.0"), True),
        (("tensorflow", "2.22.0"), ("tensorflow-cpu", "2.22.0"), False),
        (("torch", "2.16.0"), ("torch", "2.16.0+cpu"), True),
        (("torch", "2.16.0"), ("torch", "2.16.0+cpu"), False),
        (("torch", "2.16.0"), ("torch", "2.16.0"), True),
        (("paddlepaddle-gpu", "3.3.1"), ("paddlepaddle", "3.3.1"), True),
    ],
)
def test_a_lost_gpu_build_fails_on_a_host_with_no_gpu(site, doctor, first, second, uninstalled):
    record = framework(site, *first, cuda="12", requires=TF_NEEDS)
    assert doctor().status == 0
    if uninstalled:
        shutil.rmtree(record)
    framework(site, *second)
    found = doctor("--since", "now.json")  # Which it also writes.
    changed = found.finding("environment-changed")
    before, after = f"{' '.join(first)} (CUDA 12 build)", f"{' '.join(second)} (CPU-only build)"
    assert (found.status, changed["severity"]) == (1, "error")
    assert f"lost {before}; now {after}" in found.output
    assert [(each["before"], each["after"]) for each in changed["evidence"]["lost"]] == [
        (before, after)
    ]
    assert found.result["environment"]["packages"][second[0]] == second[1]


@pytest.mark.slow
def test_a_module_that_a_framework_needs_and_does_not_require(site, doctor):
    framework(site, "paddlepaddle", imported="import build_helpers")
    assert "install the package that provides build_helpers" in doctor().output.lower()


@pytest.mark.slow
def test_a_gpu_build_that_no_longer_imports_is_lost(site, doctor):
    needed = package(site, "protobuf", "6.31.1", files={"protobuf.py": ""})
    framework(site, "tensorflow", cuda="12", imported="import protobuf")
    assert doctor().status == 0
    shutil.rmtree(needed)
    (site / "protobuf.py").unlink()
    changed = doctor("--since", "now.json").finding("environment-changed")
    assert changed["severity"] == "error"
    for words in ("does not get through its import", "removed protobuf 6.31.1", "put back"):
        assert words in changed["message"]


@pytest.mark.slow
def test_other_changes_are_named_and_pass(site, doctor):
    framework(site, "paddlepaddle")
    gone = package(site, "opencv-python", "4.9.0")
    doctor()
    assert "no package, build or GPU has changed" in doctor("--since", "now.json").output
    shutil.rmtree(gone)
    shutil.rmtree(site / "numpy-2.4.6.dist-info")
    package(site, "numpy", "1.26.4")
    package(site, "Typing_Extensions", "4.1")
    found = doctor("--since", "now.json")
    changed = found.finding("environment-changed")
    assert (found.status, changed["severity"]) == (0, "warning")
    assert changed["message"].splitlines()[1:-1] == [
        "  replaced numpy 2.4.6 with 1.26.4",
        "  removed opencv-python 4.9.0",
        "  added typing-extensions 4.1",
    ]
    assert changed["evidence"]["replaced"] == [
        {"name": "numpy", "before": "2.4.6", "after": "1.26.4"}
    ]


@pytest.mark.slow
def test_a_lost_gpu_fails_and_an_exchanged_one_does_not(site, gpus, doctor):
    framework(site, "torch", cuda="13.0", gpus=2)
    doctor(saved="before.json")
    gpus([Card("GPU-cc30"), Card("GPU-cc40")])
    assert codes(doctor("--since", "before.json")) == []
    framework(site, "torch", cuda="13.0", gpus=1)
    found = doctor("--since", "before.json")
    assert found.status == 1
    assert "on 2 GPUs; now torch 2.16.0 (CUDA 13.0 build) on 1 GPU" in found.output
    gpus(H100[:1])
    assert "lost 1 of the host's GPUs" in doctor("--since", "before.json").output


@pytest.mark.slow
def test_a_runs_result_serves_as_a_snapshot_for_what_it_knows(site, doctor):
    result = json.loads((FIXTURES / "run.json").read_text())
    result["environment"]["frameworks"] = {"torch": {"version": "2.16.0+cu132", "cuda": "13.2"}}
    Path("run.json").write_text(json.dumps(result))
    framework(site, "torch", "2.16.0+cpu")
    framework(site, "tensorflow-cpu")
    found = doctor("--since", "run.json")
    assert found.status == 1
    assert "lost torch 2.16.0+cu132 (CUDA 13.2 build); now torch 2.16.0+cpu" in found.output
    assert "Not checked: whether tensorflow had a GPU build" in found.output


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_stored_snapshot_still_opens(site, doctor, encoding):
    text = (FIXTURES / "doctor.json").read_text()
    Path("old.json").write_text(text, encoding)
    found = doctor("--since", "old.json")
    assert found.status == 1
    assert "lost tensorflow 2.22.0 (CUDA 12 build); now no tensorflow is installed" in found.output


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "No such file"),
        ("torch==2.16.0\n", "Expecting value"),
        ('{"schema": 2}', "its schema is 2"),
        ('{"schema": 1, "kind": "compare", "results": []}', "environment"),
        ('{"schema": 1, "environment": {}}', "lists no packages"),
    ],
)
def test_a_bad_snapshot_is_bad_usage(doctor, content, words):
    if content:
        Path("old.json").write_text(content)
    found = doctor("--since", "old.json")
    assert (found.status, found.result) == (2, None)
    assert "--since: old.json" in found.output and words in found.output


@pytest.mark.parametrize("seconds", ["0", "-1", "nan", "inf"])
def test_a_bad_timeout_is_bad_usage(doctor, seconds):
    found = doctor("--timeout", seconds)
    assert found.status == 2 and "--timeout must be" in found.output


@pytest.mark.slow
def test_a_runs_fallback_is_explained_without_importing_the_framework(site, monkeypatch):
    monkeypatch.delitem(sys.modules, "paddle", raising=False)
    framework(site, "paddlepaddle", "3.3.1")
    said = explain_fallback("paddle")
    assert "paddlepaddle 3.3.1 (CPU-only build)" in said and "no NVIDIA driver" in said
    assert "paddle" not in sys.modules
    framework(site, "torch", cuda="13.0", gpus=1)
    importlib.invalidate_caches()
    assert "In a fresh process torch 2.16.0 (CUDA 13.0" in explain_fallback("torch")
    assert "not installed" in explain_fallback("tensorflow")
