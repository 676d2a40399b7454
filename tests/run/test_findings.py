"""What `feedbench run` finds in faulty loaders, from its one launch."""

import json
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
import pytest

import feedbench
from tests.support.paths import LOADERS
from tests.support.processes import FEEDBENCH, wait_for

pytestmark = pytest.mark.slow


def test_an_endless_loader_has_no_duplicates():
    result = feedbench.run(f"{LOADERS}/faulty.py:endless", step_time=0.05, steps=16)
    assert result.metrics.samples > 1000
    assert "duplicates" not in {each.code for each in result.findings}


def test_a_bare_loader_is_not_blamed_without_a_word_on_trainers(command):
    done = command("run", "faulty.py:unsharded", "--gpus=2", "--epochs=1", "--step-time=0")
    assert done.status == 0
    assert "Lightning" in done.finding("duplicates")["message"]


def test_a_hang_names_the_stuck_worker(command):
    hang = command("run", "faulty.py:stuck_worker", "--timeout=1", "--step-time=0").finding("hang")
    assert "its worker (pid " in hang["message"]
    assert "in decode" in hang["message"]


def confined(setup, *words):
    """Run after some shell commands, in a mount namespace of its own."""
    script = f'{setup} || exit 77; exec "$@"'
    command = ["unshare", "--mount", "sh", "-c", script, "sh", *FEEDBENCH, "run", *words]
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "result.json")
        done = subprocess.run(
            [*command, f"--json={saved}"], cwd=LOADERS, capture_output=True, text=True
        )
        if done.returncode == 77 or done.stderr.startswith("unshare"):
            pytest.skip(f"this takes root: {done.stderr.strip()}")
        found = {each["code"]: each for each in json.loads(saved.read_text())["findings"]}
    assert "still-running" not in found or done.returncode == -signal.SIGKILL
    return found


@pytest.mark.parametrize(("size", "code"), [("32m", "shm-full"), ("200m", "shm-low")])
def test_a_small_dev_shm(size, code):
    mount = f"mount -t tmpfs -o size={size} tmpfs /dev/shm"
    found = confined(mount, "faulty.py:fills_shm", "--epochs=1", "--step-time=0")
    assert "--shm-size" in found[code]["message"]


def test_the_kernels_kill_is_told_from_a_plain_one(small_cgroup):
    words = "--epochs=1", "--step-time=0", "--memory-limit=9GiB"
    found = confined(small_cgroup(400), "faulty.py:holds:mib=999", *words)
    if "still-running" in found:
        # The kernel can kill the command too, before the rank's memory is free. It has left the
        # Result that the docs promise for that, which cannot name a cause.
        found = confined(small_cgroup(400), "faulty.py:holds:mib=999", *words)
    assert "kernel's count" in found["out-of-memory"]["message"]
    assert "worker-died" in confined(small_cgroup(400), "faulty.py:killed", *words)


def test_a_peak_near_the_limit_is_a_warning(command):
    done = command(
        "run", "faulty.py:holds:mib=160", "--epochs=1", "--step-time=0", "--memory-limit=200MiB"
    )
    assert "--memory 512m" in done.finding("memory-low")["message"]


@pytest.mark.parametrize(
    "data", ["s3://bucket/train", "https://host/{0..9}.tar", "an-org/a-dataset"]
)
def test_nothing_is_said_of_the_page_cache_for_data_that_is_not_here(command, data):
    done = command("run", "plain.py:streams", "--data", data, "--epochs", 1, "--step-time", 0)
    assert done.status == 0 and "page cache" not in done.output
    assert done.result["environment"]["storage"]["page_cache_served"] is None
    assert done.result["metrics"]["storage_read_bytes"] is None


@pytest.mark.parametrize(("function", "limit"), [("waits", "waiting"), ("computes", "serial")])
def test_the_limit_is_read_from_real_processes(command, function, limit):
    done = command("run", f"plain.py:{function}", "--step-time=0.005", "--epochs=2")
    if done.result["environment"]["usable_cpus"] < 2 and function == "computes":
        limit = "cpu"
    assert done.finding("input-bound")["evidence"]["limited_by"] == limit


def test_a_suspension_is_no_hang_and_no_wait_for_data(tmp_path):
    started, saved = tmp_path / "started", tmp_path / "result.json"
    options = "--step-time=0.02", "--epochs=1", "--timeout=1", f"--json={saved}"
    target = f"{LOADERS}/plain.py:notes_its_start:out={started}"
    with subprocess.Popen([*FEEDBENCH, "run", target, *options], stdout=subprocess.DEVNULL) as run:
        wait_for(started.exists)
        tree = [top := psutil.Process(run.pid), *top.children(recursive=True)]
        for process in tree:
            process.suspend()
        time.sleep(1.5)
        for process in tree:
            process.resume()
    result = feedbench.Result.load(saved)
    [found] = [each for each in result.findings if each.code == "suspended"]
    assert (result.status, found.evidence["suspended_s"] >= 1.4) == ("ok", True)
    assert max(result.series.steps.wait_s[1:]) < found.evidence["suspended_s"] / 2
