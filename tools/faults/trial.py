"""What the trials share: a folder to run in, and the conditions that every run must meet.

There must be no hang, no traceback, no process left and no file half written. The next run must
work, and clear what the last one left.
"""

import contextlib
import hashlib
import os
import shutil
import subprocess
import tempfile
import time
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

import psutil

import feedbench
from feedbench.datasets.generators import photos
from tools.calibration.common import FEEDBENCH

CACHED = "fast:cache=decoded"
GRACE_S = 10
_MARK = "FEEDBENCH_FAULT_TRIAL"
_HANG_S = 90


class Violation(Exception):
    pass


class Trial:
    """Runs with a cache and a temporary folder of their own, and a mark on all their processes."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self.root = Path(tempfile.mkdtemp(dir=home))
        self.cache, self.temporaries, self.out = (self.root / name for name in ("c", "t", "o"))
        for folder in (self.cache, self.temporaries, self.out):
            folder.mkdir()
        self._mark = uuid.uuid4().hex
        self._earlier_segments = set(Path("/dev/shm").iterdir())

    def start(self, target: str, *more: str, name: str = "run") -> subprocess.Popen[bytes]:
        own = {"FEEDBENCH_CACHE": self.cache, "TMPDIR": self.temporaries, _MARK: self._mark}
        options = more or ("--data=photos", "--gpus=2", "--batch-size=4", "--steps=16")
        with (self.root / f"{name}.log").open("wb") as log:
            return subprocess.Popen(
                [*FEEDBENCH, "run", target, *options, f"--json={self.out / name}"],
                cwd=self._home,
                env=os.environ | {key: str(value) for key, value in own.items()},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def finish(self, command: subprocess.Popen[bytes], name: str = "run") -> str:
        """How it ended: its exit status, and its cause of failure."""
        try:
            status = command.wait(_HANG_S)
        except subprocess.TimeoutExpired:
            raise Violation("it hung") from None
        if "Traceback" in (output := self.output(name)):
            raise Violation(f"it printed a traceback: {output[-1500:]}")
        if not (self.out / name).exists():
            if status in (0, 3):
                raise Violation(f"it exited {status} with no result")
            return str(status)
        try:
            result = feedbench.Result.load(self.out / name)
        except feedbench.UsageError as error:
            raise Violation(str(error)) from None
        if status == 0 and not (result.status == "ok" and result.metrics.step_s):
            raise Violation("it exited 0 with no figures")
        return f"{status} {'ok' if result.status == 'ok' else result.findings[0].code}"

    def run_undisturbed(self, target: str) -> None:
        if self.finish(self.start(target)) != "0 ok":
            raise Violation(self.output())
        self.require_nothing_left()

    def output(self, name: str = "run") -> str:
        return (self.root / f"{name}.log").read_text(errors="replace")

    def processes(self) -> list[psutil.Process]:
        marked = psutil.process_iter(["environ"])
        return [each for each in marked if (each.info["environ"] or {}).get(_MARK) == self._mark]

    def require_no_process(self) -> None:
        deadline = time.monotonic() + GRACE_S
        while left := self.processes():
            if time.monotonic() > deadline:
                raise Violation(f"processes were left: {left}")
            time.sleep(0.05)

    def files_left(self) -> list[str]:
        partial = [*self.out.glob(".*"), *self.cache.rglob("*.partial")]
        segments = set(Path("/dev/shm").iterdir()) - self._earlier_segments
        found = [*segments, *self.temporaries.glob("feedbench-*"), *partial]
        return [path.name for path in found]

    def require_nothing_left(self) -> None:
        self.require_no_process()
        if left := self.files_left():
            raise Violation(f"files were left: {left}")

    def require_next_run(self, cache_digest: str) -> None:
        options = "--data=photos", "--batch-size=4", "--epochs=1", "--step-time=0"
        if self.finish(self.start(CACHED, *options, name="next"), "next") != "0 ok":
            raise Violation(f"the next run failed: {self.output('next')}")
        self.require_nothing_left()
        if self.cache_digest() != cache_digest:
            raise Violation("the cache differs from a clean run's")

    def cache_digest(self) -> str:
        # `.origin` holds the data's path, and generated data lies in each trial's own folder.
        files = sorted(p for p in self.cache.rglob("*") if p.is_file() and p.name != ".origin")
        return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()


class Home:
    """The folder that runs start in, and the conditions that they have violated."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.violations: list[str] = []

    @contextlib.contextmanager
    def trial(self, title: str) -> Iterator[Trial]:
        trial = Trial(self.folder)
        try:
            yield trial
        except Violation as violation:
            self.violations.append(title)
            print(f"VIOLATION, {title}: {violation}", flush=True)
        finally:
            kill(trial.processes())
            shutil.rmtree(trial.root, ignore_errors=True)

    def clean_cache_digest(self) -> str:
        with self.trial(f"{CACHED} undisturbed") as trial:
            trial.run_undisturbed(CACHED)
            return trial.cache_digest()
        return ""


@contextlib.contextmanager
def home_with_photos(**modules: str) -> Iterator[Home]:
    with tempfile.TemporaryDirectory() as folder:
        for name, source in modules.items():
            Path(folder, f"{name}.py").write_text(source)
        Path(folder, "photos").mkdir()
        photos.generate(Path(folder, "photos"), 128)
        yield Home(Path(folder))


def kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
