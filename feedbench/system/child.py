"""Start one of feedbench's own processes, with the same feedbench and the same log as this one."""

import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from feedbench.system import logs

_BOOT = (
    "import json, os, sys; sys.path[{part}] = json.loads(os.environ.pop('FEEDBENCH_SYS_PATH')); "
    "from feedbench.system import logs; logs.inherit({name!r}); "
    "from {module} import main; main()"
)


def popen_options(
    module: str,
    *words: object,
    env: Mapping[str, str] = os.environ,
    pass_fds: Sequence[int] = (),
    other_python: tuple[str, Path] | None = None,
) -> dict[str, Any]:
    """Return the arguments with which `subprocess` calls `module.main()`.

    `other_python` is an executable, which keeps its own packages, and a folder from `lend`.
    """
    python, *path = other_python or (sys.executable, *sys.path)
    name = module.removesuffix(".main").rpartition(".")[2]
    boot = _BOOT.format(part=":0" if other_python else ":", name=name, module=module)
    env = {**env, "FEEDBENCH_SYS_PATH": json.dumps([os.path.abspath(each) for each in path])}
    if logs.descriptor is not None:
        env, pass_fds = env | {logs.VARIABLE: str(logs.descriptor)}, (*pass_fds, logs.descriptor)
    logs.log.debug("starting %s in %s", module, python)
    return {"args": [python, "-P", "-c", boot, *map(str, words)], "env": env, "pass_fds": pass_fds}


def lend(scratch: str | Path, paths: Iterable[str] = ()) -> Path:
    """Return a new folder from which another Python can import feedbench and `paths`."""
    folder = Path(scratch, "lent")
    folder.mkdir()
    for path in (Path(__file__).parent.parent, *map(Path, paths)):
        (folder / path.name).symlink_to(path)
    return folder
