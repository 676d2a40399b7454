"""Note what a rank and its forked workers create in /dev/shm, so that it can be removed."""

import multiprocessing.synchronize
import os
import sys
from typing import Any


def record(ledger: str) -> None:
    """List in `ledger` each name that Python code creates in /dev/shm: the run's to remove."""
    posix: Any = __import__("_posixshmem")
    shm_open = posix.shm_open

    def record_if_new(name: str) -> None:
        if not os.path.lexists(f"/dev/shm/{name}"):
            with open(ledger, "ab") as file:
                file.write(os.fsencode(name) + b"\n")

    def open_and_record(path: str, flags: int, mode: int = 0o777) -> int:
        if flags & os.O_CREAT:
            record_if_new(path.lstrip("/"))
        return shm_open(path, flags, mode)

    def audit(event: str, args: tuple[Any, ...]) -> None:
        creates = event == "os.mkdir" or (event == "open" and args[2] & os.O_CREAT)
        if creates and not isinstance(args[0], int):
            folder, name = os.path.split(os.path.normpath(os.fsdecode(args[0])))
            if folder == "/dev/shm":
                record_if_new(name)

    semaphore: Any = multiprocessing.synchronize.SemLock
    make_name = semaphore._make_name

    def name_and_record() -> str:
        record_if_new("sem." + (name := make_name()).lstrip("/"))
        return name

    semaphore._make_name = staticmethod(name_and_record)
    posix.shm_open = open_and_record
    sys.addaudithook(audit)
