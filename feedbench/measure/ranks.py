"""The rank processes of a run, as the supervisor sees them."""

import contextlib
import os
import pickle
import selectors
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from feedbench.measure import child
from feedbench.measure.protocol import Assignment, Stop
from feedbench.measure.site import Site

_GRACE_S = 3.0
_LOG_TAIL_BYTES = 6000


@dataclass(frozen=True)
class RankProcess:
    process: subprocess.Popen[bytes]
    connection: Connection
    log: Path

    def output(self) -> str:
        """The end of what the rank and its workers printed."""
        with self.log.open("rb") as log:
            log.seek(max(0, self.log.stat().st_size - _LOG_TAIL_BYTES))
            return log.read().decode(errors="replace")

    def stack(self) -> str:
        """Where each of its threads is now."""
        before = self.log.stat().st_size
        self.process.send_signal(signal.SIGUSR2)
        time.sleep(0.3)
        with self.log.open("rb") as log:
            log.seek(before)
            return log.read(10 * _LOG_TAIL_BYTES).decode(errors="replace")


class Ranks:
    def __init__(self) -> None:
        self.members: list[RankProcess] = []
        self._selector = selectors.DefaultSelector()

    def start(self, assignment: Assignment, site: Site) -> None:
        port = _free_port()
        python = site.python.executable if site.python else None
        path = child.path_variable()
        if site.python:
            is_reader = assignment.module.startswith("feedbench.")
            path = child.lend(assignment.scratch, site.python.borrowed if is_reader else ())
        for rank in range(assignment.world_size):
            ours, theirs = Pipe()
            log = Path(assignment.scratch, f"rank{rank}.log")
            with theirs, log.open("ab") as output:
                process = subprocess.Popen(
                    [*child.command("feedbench.measure.rank", python), str(theirs.fileno())],
                    env=_variables(rank, assignment.world_size, port) | path | site.variables,
                    cwd=site.folder,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    pass_fds=[theirs.fileno()],
                    process_group=0,
                )
            self.members.append(RankProcess(process, ours, log))
            self._selector.register(ours, selectors.EVENT_READ, rank)
            ours.send(assignment._replace(rank=rank))

    def send(self, message: tuple[Any, ...]) -> None:
        data = pickle.dumps(message)
        for member in self.members:
            with contextlib.suppress(OSError):  # A dead rank is found by its exit status.
                member.connection.send_bytes(data)

    def receive(self, timeout: float) -> Iterator[tuple[int, Any]]:
        for key, _ in self._selector.select(timeout):
            try:
                yield key.data, self.members[key.data].connection.recv()
            except (EOFError, OSError):
                self._selector.unregister(key.fileobj)

    def stop(self) -> None:
        """Let the loaders run their own clean-up."""
        self.send(Stop())
        deadline = time.monotonic() + _GRACE_S
        for member in self.members:
            with contextlib.suppress(subprocess.TimeoutExpired):
                member.process.wait(max(0, deadline - time.monotonic()))

    def kill(self) -> None:
        for member in self.members:
            with contextlib.suppress(OSError):
                os.killpg(member.process.pid, signal.SIGKILL)


def _variables(rank: int, world_size: int, port: int) -> dict[str, str]:
    """What torchrun and Paddle's launcher would set."""
    fallbacks = {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "PYTHONUNBUFFERED": "1"}
    if world_size > 1:
        fallbacks["OMP_NUM_THREADS"] = "1"
    place = dict.fromkeys(("RANK", "LOCAL_RANK", "ROLE_RANK", "PADDLE_TRAINER_ID"), str(rank))
    sizes = ("WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE", "PADDLE_TRAINERS_NUM")
    place |= dict.fromkeys(sizes, str(world_size))
    place |= {"GROUP_RANK": "0", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    endpoints = [f"127.0.0.1:{port + 1 + each}" for each in range(world_size)]
    place["PADDLE_TRAINER_ENDPOINTS"] = ",".join(endpoints)
    place["PADDLE_CURRENT_ENDPOINT"] = endpoints[rank]
    inherited = {key: value for key, value in os.environ.items() if "TORCHELASTIC_" not in key}
    return fallbacks | inherited | place


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
