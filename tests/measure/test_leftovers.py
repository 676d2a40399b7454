"""However a run ends, nothing of its own stays, and nothing of another's goes."""

import json
import os
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest

from feedbench import Result
from feedbench.measure import leftovers
from feedbench.system import procfs
from tests.support.paths import LOADERS
from tests.support.processes import FEEDBENCH, is_running, wait_for

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_run_leaves_nothing_of_its_own_and_touches_nothing_else(tmp_path, ending):
    told, saved, temporaries = tmp_path / "left.json", tmp_path / "result.json", tmp_path / "tmp"
    temporaries.mkdir()
    length = ["--epochs", "1"] if ending else ["--steps", "50"]
    words = ["run", f"{LOADERS}/plain.py:litters:out={told}", "--json", saved, *length]
    variables = os.environ | {"TMPDIR": str(temporaries)}
    strangers = Path("/dev/shm", f"psm_{uuid.uuid4().hex}")
    with subprocess.Popen([*FEEDBENCH, *words], env=variables, start_new_session=True) as process:
        try:
            wait_for(told.exists)
            strangers.write_text("made during the run, by someone else")
            Path(f"{told}.stranger").symlink_to(strangers)  # The loader opens it for writing.
            if ending:
                os.killpg(process.pid, ending)
            status = process.wait(60)
            left = json.loads(told.read_text())
            if ending == signal.SIGKILL:
                wait_for(lambda: not is_running(left["pids"][0]))
            assert strangers.exists()
        finally:
            strangers.unlink(missing_ok=True)
            process.kill()
    assert not [pid for pid in left["pids"] if is_running(pid)]
    assert not [file for file in left["files"] if os.path.exists(file)]
    assert not list(temporaries.iterdir())
    assert status == {None: 0, signal.SIGINT: 130, signal.SIGTERM: 143, signal.SIGKILL: -9}[ending]
    if ending in (signal.SIGINT, signal.SIGTERM):
        assert json.loads(saved.read_text())["findings"][0]["code"] == "interrupted"


@pytest.fixture
def littering(tmp_path):
    """A run that is under way, with what it has made."""
    told = tmp_path / "left.json"
    (tmp_path / "tmp").mkdir()
    Path(f"{told}.stranger").touch()
    words = ["run", f"{LOADERS}/plain.py:litters:out={told}", "--epochs=1"]
    with subprocess.Popen(
        [*FEEDBENCH, *words, f"--json={tmp_path}/result.json"],
        env=os.environ | {"TMPDIR": str(tmp_path / "tmp")},
    ) as process:
        wait_for(told.exists)
        left = json.loads(told.read_text())
        # The sampler must have found the worker, whose pid names a segment.
        wait_for(lambda: set(left["pids"][1:]) <= listed_pids(tmp_path / "tmp"))
        yield process, left
        process.terminate()


def listed_pids(temporaries):
    [pid_file] = temporaries.glob("*/*/processes")
    return {int(line.split()[0]) for line in pid_file.read_text().splitlines()[1:]}


def run_again(tmp_path):
    words = ["run", f"{LOADERS}/plain.py:ten", "--epochs=1", "--step-time=0"]
    variables = os.environ | {"TMPDIR": str(tmp_path / "tmp")}
    subprocess.run([*FEEDBENCH, *words], env=variables, check=True, capture_output=True)


def remains(left, tmp_path):
    pids = [pid for pid in left["pids"] if is_running(pid)]
    return [*pids, *filter(os.path.exists, left["files"]), *(tmp_path / "tmp").iterdir()]


def test_the_command_clears_up_after_a_killed_supervisor(littering, tmp_path):
    process, left = littering
    os.kill(left["pids"][0], signal.SIGKILL)
    assert process.wait(60) == 3
    assert not remains(left, tmp_path)
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["findings"][0]["code"] == "supervisor-died"


def test_the_next_run_clears_up_when_both_were_killed(littering, tmp_path):
    process, left = littering
    supervisor, rank, worker, daemon = left["pids"]
    wait_for((tmp_path / "result.json").exists)
    os.kill(supervisor, signal.SIGSTOP)
    process.kill()
    os.kill(supervisor, signal.SIGKILL)
    wait_for(lambda: not any(map(is_running, (supervisor, rank, worker))))
    assert daemon in remains(left, tmp_path)
    saved = Result.load(tmp_path / "result.json")
    assert (saved.status, saved.findings[0].code) == ("failed", "still-running")
    run_again(tmp_path)
    assert not remains(left, tmp_path)


def test_a_run_that_is_under_way_is_left_alone(littering, tmp_path):
    process, left = littering
    before = remains(left, tmp_path)
    run_again(tmp_path)
    assert remains(left, tmp_path) == before
    assert process.poll() is None


def test_a_reused_pid_and_its_segments_are_left_alone(tmp_path):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as stranger:
        segment = Path(f"/dev/shm/torch_{stranger.pid}_{uuid.uuid4().hex}")
        segment.touch()
        try:
            long_ago, started = time.time() - 3600, procfs.status(stranger.pid).started
            roll = tmp_path / "processes"
            roll.write_text(f"{long_ago}\n{stranger.pid} {started - 1}\n")
            os.utime(roll, (long_ago + 60, long_ago + 60))
            leftovers.clear(str(tmp_path))
            assert stranger.poll() is None
            assert segment.exists()
        finally:
            segment.unlink(missing_ok=True)
            stranger.kill()


def test_the_semaphores_of_spawned_workers_are_removed(command, tmp_path):
    (tmp_path / "locks.py").write_text(
        "import multiprocessing, os\n"
        "def build(out):\n"
        "    lock = multiprocessing.get_context('spawn').Lock()\n"
        "    with open(out, 'w') as file:\n"
        "        file.write(lock._semlock.name)\n"
        "    os.abort()\n"
    )
    assert command("run", f"{tmp_path}/locks.py:build:out={tmp_path}/name").status == 3
    assert not Path("/dev/shm/sem." + (tmp_path / "name").read_text().lstrip("/")).exists()


def test_a_disk_that_fills_is_named_and_not_blamed_on_the_loader(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    (tmp_path / "filling.py").write_text(
        "import contextlib, itertools, os\n"
        "def build():\n"
        "    with contextlib.suppress(OSError), open(os.environ['TMPDIR'] + '/x', 'wb') as file:\n"
        "        file.write(bytes(2**21))\n"
        "    return ({'id': [index]} for index in itertools.count())\n"
    )
    mount = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs -o size=1m tmpfs "$TMPDIR" && exec "$@"']
    variables = os.environ | {"TMPDIR": str(disk)}
    if subprocess.run([*mount, "sh", "true"], env=variables, capture_output=True).returncode:
        pytest.skip("a private mount takes root")
    words = ["run", f"{tmp_path}/filling.py:build", "--json=/dev/stdout"]
    done = subprocess.run([*mount, "sh", *FEEDBENCH, *words], env=variables, capture_output=True)
    finding = json.loads(done.stdout)["findings"][0]
    assert (done.returncode, finding["code"]) == (3, "disk-full")
    assert str(disk) in finding["message"]
