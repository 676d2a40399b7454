"""The share of `fast`'s time that holds the GIL, with one thread, as py-spy samples it."""

import subprocess
import sys
import tempfile
from pathlib import Path

from feedbench.pipelines.catalog import WORKLOADS
from feedbench.pipelines.staging import default_data
from tools.calibration.common import Options, Rows, judged

COLUMNS = ("Workload", "Holds the GIL", "Threads that this allows")
_SECONDS, _RATE = 5, 500
_GOAL = 0.03
_LOOP = """
import sys, feedbench
more = {"dtype": "uint8"} if sys.argv[2] == "classify" else {}
loader = feedbench.FastLoader(sys.argv[1], workload=sys.argv[2], workers=1, samples=4096, **more)
batches = loader.repeat()
next(batches)
print(flush=True)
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
                assert loop.stdout and loop.stdout.readline()
                share = _sampled(loop.pid, "--gil") / _sampled(loop.pid)
            finally:
                loop.kill()
        is_met = workload != "classify" or share <= _GOAL
        yield workload, judged(f"{share:.1%}", is_met), f"{1 / share:.0f}"


def _sampled(pid: int, *flags: str) -> int:
    """Return how many samples found a thread at work."""
    with tempfile.NamedTemporaryFile("r") as out:
        how = f"--duration={_SECONDS}", f"--rate={_RATE}", "--format=raw", "--nonblocking"
        spy = str(Path(sys.executable).with_name("py-spy"))
        words = spy, "record", f"--pid={pid}", f"--output={out.name}", *how, *flags
        subprocess.run(words, check=True, capture_output=True)
        return sum(int(line.split()[-1]) for line in out)
