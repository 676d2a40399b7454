"""Launch a reference reader with the feedbench of another commit.

Only its command line and its JSON are used, since those are what every commit keeps.
"""

import os
import re
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from feedbench.measure.checkout import CommitLacksLoader
from feedbench.measure.resolve import as_flags
from feedbench.model.errors import UsageError
from feedbench.model.result import Result
from feedbench.system.scratch import Scratch

# A name that an older commit lacks, or a package that it needs. Other refusals are errors.
_LACKS = re.compile("is not a reader|has no setting|cannot be '|are not installed|No such option")


def measure(
    checkout: Path, target: str, options: Mapping[str, Any], variables: Mapping[str, str] = {}
) -> Result:
    if not (checkout / "feedbench" / "__main__.py").is_file():
        raise CommitLacksLoader("has no feedbench command")
    with Scratch() as scratch:
        saved = Path(scratch, "result.json")
        words = "run", target, f"--json={saved}", *as_flags(options)
        with subprocess.Popen(
            [sys.executable, "-P", "-m", "feedbench", *words],
            env=os.environ | {"PYTHONPATH": str(checkout), **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        ) as command:
            try:
                output = command.communicate()[0].strip()
            finally:
                command.terminate()
        if not saved.exists():
            if _LACKS.search(output):
                raise CommitLacksLoader(f"cannot run it: {output}")
            raise UsageError(f"feedbench run {target} ended with {command.returncode}: {output}")
        result = Result.load(saved)
    measured = Path(result.environment.feedbench_path).resolve()
    if not measured.is_relative_to(checkout.resolve()):
        raise UsageError(f"{measured} was measured, not the commit's own code in {checkout}")
    return result
