"""Step a launch for `diagnose`, where nothing is timed: with checkpoints, or under a profiler."""

import contextlib
import os
import shutil
import signal
import subprocess
import sysconfig
import time

from feedbench.measure.protocol import Scrutiny
from feedbench.measure.rank import heap
from feedbench.measure.supervisor.this_host import Station
from feedbench.measure.supervisor.timing.lockstep import Lockstep, OutOfEpochs
from feedbench.model.evidence import Checkpoint, Process
from feedbench.system import procfs

_CHECKPOINTS_AN_EPOCH = 24
_PROFILE_S = 2


def find_profiler() -> str | None:
    return shutil.which("py-spy") or shutil.which("py-spy", path=sysconfig.get_path("scripts"))


class Scrutineer:
    def __init__(self, lockstep: Lockstep, station: Station, scratch: str, started: float) -> None:
        self._lockstep = lockstep
        self._station = station
        self._scratch = scratch
        self._started = started
        self.checkpoints: list[Checkpoint] = []

    def run(self, scrutiny: Scrutiny, computes: bool) -> None:
        with contextlib.suppress(OutOfEpochs):
            if scrutiny.profile:
                self._profile()
            else:
                self._follow(scrutiny, "steady" if computes else "drain")

    def _follow(self, scrutiny: Scrutiny, phase: str) -> None:
        """The first epoch's length is unknown, so its checkpoints thin out as it goes on."""
        lockstep, stride = self._lockstep, 1
        samples, deadline = lockstep.steps[0].samples, time.monotonic() + scrutiny.seconds
        while time.monotonic() < deadline:
            step = lockstep.steps[-1]
            due = (len(lockstep.steps) - 1 - lockstep.epoch_starts[-1]) % stride == 0
            if due and scrutiny.is_thorough:
                self.checkpoints.append(self._checkpoint(step.epoch, samples))
            if not step.epoch and len(self.checkpoints) > 2 * _CHECKPOINTS_AN_EPOCH:
                self.checkpoints, stride = self.checkpoints[::2], 2 * stride
            time.sleep(scrutiny.pause_s)
            samples += lockstep.advance(phase).samples

    def _checkpoint(self, epoch: int, samples: int) -> Checkpoint:
        """Stopped, or the workers would run ahead for as long as the reading takes."""
        station = self._station
        ranks = {member.process.pid: rank for rank, member in station.ranks.members.items()}
        station.tree.send_signal(signal.SIGSTOP)
        try:
            reading, processes = station.sampler.read_now(settled=True), {}
            for pid, sizes in reading.by_process.items():
                with contextlib.suppress(OSError):
                    status, descriptors = procfs.status(pid), len(os.listdir(f"/proc/{pid}/fd"))
                    rank = ranks.get(status.group) if status else None
                    in_use = heap.use(self._scratch, pid) or (None, None)
                    processes[pid] = Process(rank, pid in ranks, *sizes, descriptors, *in_use)
        finally:
            station.tree.send_signal(signal.SIGCONT)
        return Checkpoint(reading.at - self._started, epoch, samples, reading.shared, processes)

    def _profile(self) -> None:
        pid = next(iter(self._station.ranks.members.values())).process.pid
        words = (
            "record --subprocesses --nonblocking --function --idle --full-filenames --format raw "
            f"--pid {pid}"
        )
        command = [find_profiler() or "", *words.split(), f"--duration={_PROFILE_S}"]
        quiet = subprocess.DEVNULL
        with subprocess.Popen(
            [*command, f"--output={self._scratch}/stacks"], stdin=quiet, stdout=quiet, stderr=quiet
        ) as profiler:
            deadline = time.monotonic() + 10 * _PROFILE_S
            try:
                while profiler.poll() is None and time.monotonic() < deadline:
                    self._lockstep.advance("drain")
            finally:
                profiler.kill()
