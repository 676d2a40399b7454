"""Start a Python process that imports the same feedbench, and the same packages, as this one."""

import json
import sys

_BOOT = (
    "import json, os, sys; sys.path[:] = json.loads(os.environ.pop('FEEDBENCH_SYS_PATH')); "
    "from {module} import main; main()"
)


def command(module: str) -> list[str]:
    return [sys.executable, "-P", "-c", _BOOT.format(module=module)]


def path_variable() -> dict[str, str]:
    return {"FEEDBENCH_SYS_PATH": json.dumps([*map(str, sys.path)])}
