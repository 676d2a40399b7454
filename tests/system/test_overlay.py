"""A held process sees what it would have seen anyway, and the real files stay as they are."""

import contextlib
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from feedbench.system import child
from feedbench.system.overlay import marks
from tests.support.files import snapshot
from tests.support.paths import LOADERS

pytestmark = pytest.mark.slow


def lay_out(root):
    for name in ("project/a", "project/d/a", "project/d/e/b", "outside/a", "outside/d/b"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)
    (root / "project/link").symlink_to("d/a")
    (root / "project/d/link").symlink_to("b")  # It dangles.
    (root / "project/far").symlink_to("../outside")
    return root / "project"


@pytest.fixture(params=["with the shortcut", "without it"])
def both_ways(request, tmp_path):
    """Run a command for real and held, and return both outputs."""

    def run(*command):
        real = subprocess.run(command, cwd=lay_out(tmp_path / "1/top"), capture_output=True)
        assert real.returncode == 0, real.stderr
        project = lay_out(tmp_path / "2/top")
        before = snapshot(tmp_path / "2")
        dropped = ["-u", "LD_PRELOAD"] if request.param == "without it" else []
        own = tmp_path / ("own" * 40)  # A socket's address cannot hold this.
        words = own, own, "/usr/bin/env", *dropped, *command
        options = child.popen_options("feedbench.system.overlay.main", *words)
        held = subprocess.run(**options, cwd=project, capture_output=True, timeout=120)
        assert snapshot(tmp_path / "2") == before
        assert held.returncode == 0, held.stderr
        return real.stdout.decode().splitlines(), held.stdout.decode().splitlines()

    return run


def test_the_shortcut_is_built():
    assert Path(marks.__file__).with_name("shortcut.so").exists()


@pytest.mark.parametrize("seed", range(12))
def test_random_calls_have_their_real_outcomes(both_ways, seed):
    real, held = both_ways(sys.executable, LOADERS.parent / "scripts/file_calls.py", str(seed))
    assert held == real


@pytest.mark.parametrize(
    "script",
    [
        "rm -rf d far/*; ls -R . far/; mkdir -p d/e; ls -R d",
        "mv d old && mkdir d && cp -a old/. d && echo more >> d/e/b && cat d/e/b old/e/b",
        "mkdir -p x/y && cd x/y && echo 1 > f && cat ../../a ../y/f && basename $(/bin/pwd)",
        "mv d moved && cd moved/e && cat b ../a ../../a && basename $(/bin/pwd)",
        "printf '#!/bin/sh\\necho ran $1' > r; chmod +x r; ./r 1; cp /bin/echo e; ./e 2",
        "tar cf t.tar d && mkdir u && tar xf t.tar -C u && find u | sort && diff -r d/e u/d/e",
        "sed -i s/project/edited/ a d/a; cat a link; ln a hard; rm a; cat hard",
        "echo new > d/a; cat link; echo made > d/b; cat d/link; echo far > far/a; cat ../outside/a",
        "mkfifo p; echo piped > p & cat p; ln -sf /dev/null a; echo lost > a; cat a",
        "exec 3< a; echo reopened > /proc/self/fd/3; cat a; echo shown > /dev/stdout",
        "git init -q . && git add . && git -c user.name=a -c user.email=a@b commit -qm 1 "
        "&& git rm -qr d && git gc -q && git status --short",
        "mkdir m; cd m; seq 3000 | xargs touch; ls | wc -l; cd ..; rm -r m; ls",
    ],
)
def test_a_shell_and_its_programs_see_their_own_changes(both_ways, script):
    real, held = both_ways("sh", "-ec", script)
    assert held == real and real


PYTHON = {
    "socket": """
import os, socket
os.mkdir("s")
with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
    server.bind("s/name"); server.listen(); client.connect("s/name"); client.send(b"1")
    print(server.accept()[0].recv(1), os.listdir("s"))
""",
    "sqlite": """
import sqlite3
for _ in range(2):
    with sqlite3.connect("d/runs.db") as db:
        db.executescript("pragma journal_mode=wal; create table if not exists t (x)")
        db.execute("insert into t values (1)")
print(sqlite3.connect("d/runs.db").execute("select count(*) from t").fetchall())
""",
    "a new module": """
import importlib.util, sys
sys.path.insert(0, "d")
print(importlib.util.find_spec("made"))
open("d/made.py", "w").write("print('imported')")
import made
""",
    "attributes by descriptor": """
import os
file = os.open("a", os.O_RDONLY)
open("a", "w").write("replaced")
os.fchmod(file, 0o600); os.utime(file, (1, 1)); os.chmod("d", 0o700); os.utime("d", (1, 1))
print(open("a").read())
""",
    "a map": """
import mmap
with open("a", "r+b") as file:
    mmap.mmap(file.fileno(), 0)[:3] = b"new"
print(open("a").read())
""",
    "an abandoned listing": """
import os
for name in range(2000): open(f"d/{name}", "w")
print([bool(next(os.scandir("d"))) and len(os.listdir("d")) for _ in range(2)])
""",
}


@pytest.mark.parametrize("name", PYTHON)
def test_python_sees_its_own_changes(both_ways, name):
    real, held = both_ways(sys.executable, "-c", PYTHON[name])
    assert held == real and real


@pytest.mark.parametrize("kernel", ["as it is", "before 5.19"])
def test_each_call_takes_effect_once_though_its_process_is_paused(tmp_path, kernel):
    """Only a newer kernel is paused: an older one can lose an answer that it has accepted."""
    script = """
import os
for _ in range(1500):
    os.mkdir("d"); os.close(os.open("d/f", os.O_CREAT | os.O_EXCL)); os.chdir("d")
    os.rename("f", "g"); os.unlink("g"); os.chdir(".."); os.rmdir("d")
"""
    older = "seccomp._WAIT_KILLABLE_RECV = 0" if kernel == "before 5.19" else ""
    start = f"from feedbench.system.overlay import main, seccomp\n{older}\nmain.main()"
    words = tmp_path / "own", tmp_path / "own", sys.executable, "-c", script
    with subprocess.Popen([sys.executable, "-c", start, *words], cwd=tmp_path) as holder:
        while holder.poll() is None and not older:
            with contextlib.suppress(psutil.Error):
                for held in psutil.Process(holder.pid).children():
                    held.suspend()
                    time.sleep(0.0005)
                    held.resume()
    assert holder.returncode == 0
