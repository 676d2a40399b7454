"""Start a Python process that imports the same feedbench as this one."""

import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path

_BOOT = "import json, os, sys; sys.path[{part}] = json.loads(os.environ.pop('FEEDBENCH_SYS_PATH'))"


def command(module: str, python: str | None = None) -> list[str]:
    """This Python gets this process's packages too. Another keeps its own."""
    boot = _BOOT.format(part=":0" if python else ":")
    return [python or sys.executable, "-P", "-c", f"{boot}; from {module} import main; main()"]


def path_variable() -> dict[str, str]:
    return {"FEEDBENCH_SYS_PATH": json.dumps([os.path.abspath(entry) for entry in sys.path])}


def lend(scratch: str, paths: Iterable[str] = ()) -> dict[str, str]:
    """The variable that gives another Python feedbench and `paths`, and nothing beside them."""
    folder = Path(scratch, "lent")
    folder.mkdir()
    for path in (Path(__file__).parent.parent, *map(Path, paths)):
        (folder / path.name).symlink_to(path)
    return {"FEEDBENCH_SYS_PATH": json.dumps([str(folder)])}
