"""What a worker's death is blamed on."""

import signal

import pytest

from feedbench.measure.supervisor import failure
from feedbench.measure.supervisor.deaths import Death


@pytest.mark.parametrize(
    ("status", "oom_kill", "code", "words"),
    [
        (-signal.SIGSEGV, False, "worker-died", "find the sample"),
        (7, False, "worker-died", "find the sample"),
        (-signal.SIGTERM, False, "worker-died", "look for its sender"),
        (-signal.SIGHUP, False, "worker-died", "look for its sender"),
        (-signal.SIGKILL, False, "worker-died", "reports no out-of-memory kill"),
        (-signal.SIGKILL, None, "worker-died", "count cannot be read"),
        (-signal.SIGKILL, True, "out-of-memory", "Use less memory"),
    ],
)
def test_the_advice_follows_from_how_it_ended(status, oom_kill, code, words):
    finding = failure.ended("A worker", Death(0, 12, "", status, oom_kill), 2**30, "").finding
    assert finding.code == code and words in finding.message
    assert ("sample" in finding.message) == ("sample" in words)
