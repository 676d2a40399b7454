"""Start the helper scripts that run beside a job."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from feedbench.system import logs


def start(script: str, *arguments: object, **how: Any) -> subprocess.Popen[bytes]:
    """Start a script of this folder. It inherits watch's blocked signals, so only SIGKILL ends it.

    The script comes on stdin, so that killing feedbench by name does not take the helper too.
    """
    python = os.path.realpath(sys.executable)
    with Path(__file__).with_name(script).open("rb") as source:
        return subprocess.Popen(
            [python, "-I", "-S", "-", *map(str, arguments)],
            stdin=source,
            stderr=logs.descriptor or subprocess.DEVNULL,
            cwd="/",
            **how,
        )
