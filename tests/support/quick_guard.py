"""A pytest plugin that fails a test which is not marked `slow`, and should be.

`make quick` runs the unmarked tests. They may fork and run git, but may not start any other
program, which every launch, watched job, asv run and browser does, nor import a framework.
"""

import os
import sys
from contextlib import contextmanager

import pytest

FRAMEWORKS = ("torch", "tensorflow", "paddle")
# `ctypes.util` and `platform` run the last two.
_QUICK_PROGRAMS = ("git", "ldconfig", "uname")
_STARTS_A_PROGRAM = ("subprocess.Popen", "os.posix_spawn", "os.exec", "os.system")
_MARK_IT = "Mark the test with @pytest.mark.slow, so that `make quick` leaves it out."

_advice = None  # Set while the guard is on.


def _audit(event, arguments):
    if not _advice:
        return
    if event in _STARTS_A_PROGRAM:
        program = os.path.basename(os.fsdecode(arguments[0]))
        if program not in _QUICK_PROGRAMS:
            pytest.fail(f"This starts {program}. {_advice}")
    elif event == "exec":  # A module is in `sys.modules` by the time that its code runs.
        for name in FRAMEWORKS:
            if sys.modules.get(name):
                del sys.modules[name]
                pytest.fail(f"This imports {name}. {_advice}")


@contextmanager
def _guarded(advice):
    """Hide the frameworks that slow tests imported, or importing one again would go unseen."""
    global _advice
    loaded = [name for name in list(sys.modules) if name.partition(".")[0] in FRAMEWORKS]
    hidden = {name: sys.modules.pop(name) for name in loaded}
    _advice = advice
    try:
        yield
    finally:
        _advice = None
        sys.modules.update(hidden)


def pytest_configure():
    sys.addaudithook(_audit)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    with _guarded("Do that inside a slow test: `make quick` imports every test file."):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    if item.get_closest_marker("slow"):
        return (yield)
    with _guarded(_MARK_IT):
        return (yield)
