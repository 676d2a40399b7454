"""The share of `fast`'s time that holds the GIL, with one thread, as py-spy samples it."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from feedbench.pipelines.catalog import WORKLOADS
from feedbench.pipelines.staging import default_data
from tools.calibration.common import Options, Rows, judged

COLUMNS = ("Workload", "Holds the GIL", "Threads that this allows", "GPUs that they would feed")
_SECONDS, _RATE = 15, 400
_GOAL = 0.03
_LOOP = """
import sys, time, feedbench
more = {"dtype": "uint8"} if sys.argv[2] == "classify" else {}
loader = feedbench.FastLoader(sys.argv[1], workload=sys.argv[2], workers=1, samples=4096, **more)
batches = loader.repeat()
next(batches)
began, steps = time.monotonic(), 0
while time.monotonic() < began + 3:
    steps += bool(next(batches))
print((time.monotonic() - began) / steps, flush=True)
for _ in batches:
    pass
"""


def rows(options: Options) -> Rows:
    for workload in (each for each in WORKLOADS if options.wants([each])):
        photos = options.photos if workload == "classify" else None
        data = photos or default_data(workload, lambda _: None)
        words = sys.executable, "-c", _LOOP, data, workload
        with subprocess.Popen(words, stdout=subprocess.PIPE) as loop:
            try:
                assert loop.stdout
                batch_s = float(loop.stdout.readline())
                share = _held(loop.pid) / (_SECONDS * _RATE)
            finally:
                loop.kill()
        is_met = workload != "classify" or share <= _GOAL
        fed = WORKLOADS[workload].step_time / (batch_s * share)
        yield workload, judged(f"{share:.1%}", is_met), f"{1 / share:.0f}", f"{fed:.1f}"


def _held(pid: int) -> int:
    """Return how many samples found the GIL held. A stack that changes as it is read counts too."""
    with tempfile.NamedTemporaryFile() as out:
        how = f"--duration={_SECONDS}", f"--rate={_RATE}", "--format=raw", "--nonblocking", "--gil"
        spy = str(Path(sys.executable).with_name("py-spy"))
        words = spy, "record", f"--pid={pid}", f"--output={out.name}", *how
        told = subprocess.run(words, check=True, capture_output=True, text=True).stdout
    return sum(map(int, re.findall(r"(?:Samples|Errors): (\d+)", told)))
