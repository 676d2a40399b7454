"""Start a framework's probe, read its report, and always end it."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path
from typing import Any

import msgspec

from feedbench.measure.installs.snapshot import GpuTest
from feedbench.system import child
from feedbench.system.logs import tolerate
from feedbench.system.scratch import Scratch
from feedbench.system.tree import ProcessTree

_VARIABLES = {
    "PYTHONUNBUFFERED": "1",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",  # Else it takes all of a GPU that a job may be using.
    "TF_CPP_MIN_LOG_LEVEL": "0",
    "TF_CPP_VMODULE": "dso_loader=1",  # Only then does it name the libraries that it cannot load.
}
_NOT_LOADED = re.compile(r"Could not load dynamic library '(lib(?!nvinfer|cupti)[^']+)'")
# What TensorFlow and Paddle log in place of raising it.
_COMPLAINT = re.compile(
    r"(?:failed call to cuInit|Loaded runtime CuDNN|Ignoring visible gpu|Mismatched GPU Arch).*"
)
_MAX_ERROR_CHARS = 400
_OUTPUT_TAIL_CHARS = 2000
_DYING_S = 5  # A process that is stuck inside the driver outlasts even SIGKILL.


def probe(framework: str, timeout_s: float) -> GpuTest:
    with Scratch() as scratch:
        report, log = Path(scratch, "report"), Path(scratch, "log")
        report.touch()
        status = _run([framework, str(report)], log, timeout_s)
        facts: dict[str, Any] = {}
        for line in report.read_text().split("\n")[:-1]:
            facts |= json.loads(line)
        output = log.read_text(errors="replace")
    if "outcome" not in facts:
        facts["outcome"] = "hung" if status is None else "crashed"
        facts["error"] = _ending(status, timeout_s, output)
    if facts["outcome"] != "gpu":
        complaint = _COMPLAINT.search(output)
        said = filter(None, [facts.get("error"), complaint and complaint[0]])
        facts["error"] = "; ".join(map(_shortened, said)) or None
        facts["missing_libraries"] = list(dict.fromkeys(_NOT_LOADED.findall(output)))
    if facts["outcome"] not in ("gpu", "cpu"):
        facts["output"] = output[-_OUTPUT_TAIL_CHARS:]
    return msgspec.convert(facts, GpuTest)


def _run(arguments: list[str], log: Path, timeout_s: float) -> int | None:
    """Return the probe's exit status, or None if it ran out of time."""
    options = child.popen_options(
        "feedbench.measure.installs.compute", *arguments, env=os.environ | _VARIABLES
    )
    with log.open("wb") as output:
        process = subprocess.Popen(
            **options, stdin=subprocess.DEVNULL, stdout=output, stderr=output, process_group=0
        )
    tree = ProcessTree(process.pid)
    try:
        return process.wait(timeout_s)
    except subprocess.TimeoutExpired:
        return None
    finally:
        tree.pids()  # Note its descendants now: once orphaned, they may be outside its group too.
        tree.kill([process.pid], _DYING_S)
        with tolerate(subprocess.TimeoutExpired):
            process.wait(1)


def _ending(status: int | None, timeout_s: float, output: str) -> str:
    if status is None:
        return f"no answer within {timeout_s:g} s"
    how = f"exit status {status}"
    if status < 0:
        how = f"signal {-status}, {signal.strsignal(-status)}"
    last = output.strip().rpartition("\n")[2]
    return f"{how}; its last output: {last}" if last else how


def _shortened(text: str) -> str:
    text = " ".join(text.split()).rstrip(".")
    return text if len(text) <= _MAX_ERROR_CHARS else text[:_MAX_ERROR_CHARS] + "..."
