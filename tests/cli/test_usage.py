"""Bad usage ends with status 2 and a message that names the cause."""

import errno
import os
import subprocess

import pytest

from tests.support.paths import LOADERS
from tests.support.processes import FEEDBENCH

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["troch"], "Did you mean 'torch'?"),
        (["tfdata:shufle=3"], "Did you mean 'shuffle'?"),
        (["tfdata:cache=memroy"], "Did you mean 'memory'?"),
        (["torch", "--gpu", 2], "--gpus"),
        (["torch", "--gpus", 0], "--gpus must be a whole number from 1"),
        (["torch", "--feed", "share"], "Did you mean 'shared'?"),
        (["torch", "--step-time", "nan"], "--step-time must be from 0"),
        (["torch", "--steps", 5, "--epochs", 2], "give one of them"),
        (["torch", "--memory-limit", "lots"], "--memory-limit: 'lots' is not a size"),
        (["torch", "--set", "size"], "KEY=VALUE"),
        (["torch", "--data", "../loader"], "loaders?"),
        (["torch", "--data", "."], "holds no dataset"),
        (["torch", "--html", "no/such/folder/page.html"], "--html: cannot write"),
        (["torch:workers=1|2"], "is a sweep"),
        (["torch:persistent=1"], "must be true or false"),
        (["torch:order=sorted"], "no setting 'order' for classify"),
        (["dali", "--workload", "speech"], "only classify"),
        (["tfdata:cache_at=after,shuffle_at=before"], "repeat one order"),
        (["plan.py:ten"], "plain.py?"),
        (["plain.py"], "Write plain.py:function"),
        (["plain.py:tem"], "Did you mean 'ten'?"),
        (["plian:ten"], "Did you mean 'plain'?"),
        (["plain.py:ten", "--workers", 2], "ten cannot take --workers"),
        (["plain.py:raises:aftr=2"], "Did you mean 'after'?"),
        (["plain.py:holds"], "--set kind=VALUE"),
        (["plain.py:uneven:rank=1"], "feedbench passes it"),
        (["plain.py:ten", "--cold"], "needs --data"),
    ],
)
def test_bad_usage_names_the_cause(command, args, words):
    done = command("run", *args)
    assert (done.status, done.result) == (2, None)
    assert words in done.output


def test_a_report_that_cannot_be_written_is_no_traceback():
    with open("/dev/full", "w") as full:
        words = ["run", f"{LOADERS}/plain.py:ten", "--epochs=1", "--step-time=0"]
        done = subprocess.run([*FEEDBENCH, *words], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2
    assert done.stderr.endswith(f"{os.strerror(errno.ENOSPC)}\n")
    assert "Traceback" not in done.stderr
