"""Kill and interrupt runs at random moments, fill their disks, and race two for one cache.

After each: no hang, no traceback, no process left, no file half written, and the next run works and
clears what the last one left. It takes a private /dev/shm, which needs root or user namespaces.
"""

import argparse
import contextlib
import hashlib
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

import feedbench
from feedbench.datasets.generators import photos
from tools.calibration.common import FEEDBENCH, supervisor_of

_MARK = "FEEDBENCH_FAULT_TRIAL"
_HANG_S = 90
_GRACE_S = 10
_SPAWNING = """
import multiprocessing, numpy as np

def sample(index):
    return np.full(4096, index)

def build(data, batch_size):
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        for _ in range(200):
            yield {"x": np.stack(pool.map(sample, range(batch_size)))}
"""
_CACHED = "fast:cache=decoded"
_TARGETS = ("torch", "paddle", "paddle:mode=dataloader", "tfdata", _CACHED, "spawning.py:build")
_WITH_WORKERS = ("torch", "paddle", "paddle:mode=dataloader", "spawning.py:build")
_FAULTS = ("supervisor", "rank", "worker", "Ctrl-C", "command", "command and supervisor")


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

    def output(self, name: str = "run") -> str:
        return (self.root / f"{name}.log").read_text(errors="replace")

    def processes(self) -> list[psutil.Process]:
        marked = psutil.process_iter(["environ"])
        return [each for each in marked if (each.info["environ"] or {}).get(_MARK) == self._mark]

    def require_no_process(self) -> None:
        deadline = time.monotonic() + _GRACE_S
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
        if self.finish(self.start(_CACHED, *options, name="next"), "next") != "0 ok":
            raise Violation(f"the next run failed: {self.output('next')}")
        self.require_nothing_left()
        if self.cache_digest() != cache_digest:
            raise Violation("the cache differs from a clean run's")

    def cache_digest(self) -> str:
        # `.origin` holds the data's path, and generated data lies in each trial's own folder.
        files = sorted(p for p in self.cache.rglob("*") if p.is_file() and p.name != ".origin")
        return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()


@contextlib.contextmanager
def _trial(home: Path, title: str, violations: list[str]) -> Iterator[Trial]:
    trial = Trial(home)
    try:
        yield trial
    except Violation as violation:
        violations.append(title)
        print(f"VIOLATION, {title}: {violation}", flush=True)
    finally:
        for process in trial.processes():
            with contextlib.suppress(psutil.Error):
                process.kill()
        shutil.rmtree(trial.root, ignore_errors=True)


def _strike(fault: str, command: subprocess.Popen[bytes], chance: random.Random) -> bool:
    """At once, or as soon as there is such a process. `False` if the run ends first."""
    while command.poll() is None:
        with contextlib.suppress(psutil.Error):
            if fault == "Ctrl-C":
                os.killpg(command.pid, signal.SIGINT)
                return True
            if victims := _victims(fault, command.pid, chance):
                for victim in victims:
                    victim.kill()
                return True
        time.sleep(0.01)
    return False


def _victims(fault: str, command: int, chance: random.Random) -> list[psutil.Process]:
    if fault == "command":
        return [psutil.Process(command)]
    if not (supervisor := supervisor_of(command)):
        return []
    if "supervisor" in fault:
        return [psutil.Process(command)] * ("command" in fault) + [supervisor]
    ranks = supervisor.children()
    workers = [each for rank in ranks for each in rank.children()]
    workers = [each for each in workers if "resource_tracker" not in " ".join(each.cmdline())]
    kin = ranks if fault == "rank" else workers
    choices = [each for each in kin if each.status() != psutil.STATUS_ZOMBIE]
    return [chance.choice(choices)] if choices else []


def kill_at_random(home: Path, runs: int, seed: int, violations: list[str]) -> str:
    """Returns the digest of a clean cache."""
    lengths_s, clean = {}, ""
    for target in _TARGETS:
        with _trial(home, f"{target} undisturbed", violations) as trial:
            started = time.monotonic()
            ended = trial.finish(trial.start(target))
            lengths_s[target] = time.monotonic() - started
            clean = trial.cache_digest() if target == _CACHED else clean
            if ended != "0 ok":
                raise Violation(trial.output())
            trial.require_nothing_left()
    chance, endings = random.Random(seed), {fault: Counter[str]() for fault in _FAULTS}
    done = 0
    while done < runs:
        fault = _FAULTS[done % len(_FAULTS)]
        target = chance.choice(_WITH_WORKERS if fault == "worker" else _TARGETS)
        delay_s, done = chance.uniform(0.05, lengths_s[target]), done + 1
        with _trial(home, f"{fault}, {delay_s:.2f} s into {target}", violations) as trial:
            command = trial.start(target)
            time.sleep(delay_s)
            struck = _strike(fault, command, chance)
            ended = trial.finish(command)
            done -= not struck
            endings[fault][ended] += struck
            if struck and ended == "0 ok":
                print(f"unharmed: {fault}, {delay_s:.1f} of {lengths_s[target]:.1f} s, {target}")
            if "command" in fault:
                trial.require_no_process()
            else:
                trial.require_nothing_left()
            trial.require_next_run(clean)
    for fault, counts in endings.items():
        print(f"{fault}: {dict(+counts)}", flush=True)
    return clean


@contextlib.contextmanager
def _small_disk(folder: Path, free_kib: int) -> Iterator[Callable[[], None]]:
    """Yields a function that fills it. It has room again afterwards."""

    def fill(spare_kib: int = 0) -> None:
        with contextlib.suppress(OSError), (folder / "filler").open("ab", buffering=0) as file:
            while shutil.disk_usage(folder).free > spare_kib * 1024:
                file.write(bytes(4096))

    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128m", "tmpfs", folder], check=True)
    try:
        fill(free_kib)
        yield fill
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill_disks(home: Path, clean: str, violations: list[str]) -> None:
    """Each folder is full from the start, nearly full, or filled while the ranks run."""
    for place in ("temporaries", "cache", "out"):
        for free_kib in (0, 16, 64, 2**17):
            title = f"{place} with {free_kib} KiB free" if free_kib < 2**17 else f"{place} filled"
            with (
                _trial(home, title, violations) as trial,
                _small_disk(folder := getattr(trial, place), free_kib) as fill,
            ):
                command = trial.start(_CACHED)
                while free_kib == 2**17 and command.poll() is None:
                    if any(trial.temporaries.glob("*/*/deliveries0")):
                        fill()
                        break
                    time.sleep(0.01)
                ended = trial.finish(command)
                said = [
                    line
                    for line in trial.output().splitlines()
                    if "space" in line or "spare" in line
                ]
                print(f"{title}: {ended} {said[-1:]}", flush=True)
                if ended != "0 ok" and not said:
                    raise Violation(f"it did not name the cause: {trial.output()}")
                (folder / "filler").unlink(missing_ok=True)
                trial.require_nothing_left()
                trial.require_next_run(clean)


def share_an_empty_cache(home: Path, violations: list[str]) -> None:
    """Both generate the default data and decode it. In the second trial, the first is killed."""
    digests = set()
    for kills in (False, True):
        with _trial(home, "two runs on one empty cache", violations) as trial:
            options = "--samples=256", "--steps=8", "--step-time=0.01"
            first = trial.start(_CACHED, *options, name="first")
            while kills and first.poll() is None and not any(trial.cache.glob("*.partial/*")):
                time.sleep(0.01)
            second = trial.start(_CACHED, *options)
            if kills:
                time.sleep(1)
                first.kill()
            endings = [trial.finish(first, "first"), trial.finish(second)]
            print(f"two runs on one empty cache: {endings}", flush=True)
            digests.add(trial.cache_digest())
            if endings != ["-9" if kills else "0 ok", "0 ok"] or len(digests) > 1:
                raise Violation(f"{endings}, and {len(digests)} different caches")
            trial.require_no_process()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.faults", description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not args.isolated:
        private = 'mount -t tmpfs tmpfs /dev/shm && exec "$@" --isolated'
        as_root = ["--map-root-user"] * bool(os.getuid())
        again = sys.executable, "-m", "tools.faults", *sys.argv[1:]
        os.execvp("unshare", ["unshare", *as_root, "--mount", "sh", "-c", private, "sh", *again])
    violations: list[str] = []
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        (home / "spawning.py").write_text(_SPAWNING)
        (home / "photos").mkdir()
        photos.generate(home / "photos", 128)
        clean = kill_at_random(home, args.runs, args.seed, violations)
        fill_disks(home, clean, violations)
        share_an_empty_cache(home, violations)
    print(f"{len(violations)} violations")
    sys.exit(bool(violations))


if __name__ == "__main__":
    main()
