"""Each reference reader's peak, against the kernel's count for a cgroup that holds its ranks."""

import contextlib
import os
import re
import subprocess
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import feedbench
from feedbench.pipelines.catalog import REFERENCE_READERS
from feedbench.system import procfs
from feedbench.system.cgroup import Cgroup
from tools.calibration.common import FEEDBENCH, MIB, Options, Rows, Unavailable, judged, succeeded

COLUMNS = ("Reader", "GPUs", "feedbench, MiB", "Kernel, MiB", "Error", "Kernel's own overhead, MiB")
_POLL_S = 0.002
_COUNTED = re.compile(rb"^(?:rss|anon|shmem|swap) (\d+)$", re.MULTILINE)

# Memory stays charged where it was taken, so a rank starts afresh once it is in the group.
_JOIN = """
import os, sys
if "measure.rank" in " ".join(sys.orig_argv) and (group := os.environ.pop("JOIN_CGROUP", None)):
    with open(group + "/cgroup.procs", "w") as members:
        members.write(str(os.getpid()))
    os.execv(sys.executable, sys.orig_argv)
"""


def rows(_: Options) -> Rows:
    for reader in REFERENCE_READERS:
        for gpus in (1, 8):
            ours, kernels, overhead = peaks(reader, f"--gpus={gpus}")
            error = ours / kernels - 1
            sizes = f"{ours / MIB:,.0f}", f"{kernels / MIB:,.0f}"
            verdict = judged(f"{error:+.1%}", abs(error) <= 0.03)
            yield f"`{reader}`", str(gpus), *sizes, verdict, f"{overhead / MIB:,.0f}"


def peaks(*words: str) -> tuple[int, int, int]:
    """feedbench's; the kernel's, of anonymous and shared memory; and page tables and the like."""
    with _child_group() as group, tempfile.TemporaryDirectory() as folder:
        Path(folder, "sitecustomize.py").write_text(_JOIN)
        path = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
        saved, stat, peak = Path(folder, "result.json"), procfs.Polled(f"{group}/memory.stat"), 0
        with subprocess.Popen(
            [*FEEDBENCH, "run", *words, "--batch-size=16", "--steps=16", f"--json={saved}"],
            env=os.environ | {"PYTHONPATH": path, "JOIN_CGROUP": str(group)},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        ) as command:
            while command.poll() is None:
                if (now := sum(map(int, _COUNTED.findall(stat.read() or b"")))) > peak:
                    peak, overhead = now, _overhead(group)
                time.sleep(_POLL_S)
        result = succeeded(feedbench.Result.load(saved))
    return result.metrics.peak_memory_bytes or 0, peak, overhead


def _overhead(group: Path) -> int:
    in_v1 = procfs.read(f"{group}/memory.kmem.usage_in_bytes")
    return int(in_v1) if in_v1 else procfs.counters(f"{group}/memory.stat").get("kernel", 0)


@contextlib.contextmanager
def _child_group() -> Iterator[Path]:
    if not (counter := Cgroup().oom_counter()):
        raise Unavailable("this host has no memory cgroup")
    group = counter.with_name(f"feedbench-{uuid.uuid4().hex}")
    try:
        group.mkdir()
    except OSError as error:
        raise Unavailable(f"cannot make a cgroup in {group.parent}: {error.strerror}") from None
    try:
        if not (group / "memory.stat").exists():
            raise Unavailable(f"{group.parent} does not give its children a memory controller")
        yield group
    finally:
        group.rmdir()
