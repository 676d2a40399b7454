"""What `feedbench watch` was asked to do, validated once."""

import os
import re
import shlex
import time
from dataclasses import dataclass
from pathlib import Path

from feedbench.datasets.cache import cache_folder
from feedbench.model import units
from feedbench.model.atomic import check_writable
from feedbench.model.errors import UsageError
from feedbench.system import procfs


@dataclass(frozen=True)
class Options:
    command: list[str]
    pid: int | None
    target: str
    step_pattern: str | None
    memory_limit: int | None
    json: Path
    html: Path | None


def resolve(
    command: list[str],
    pid: int | None,
    step_pattern: str | None,
    memory_limit: str | None,
    json: Path | None,
    html: Path | None,
) -> Options:
    if not procfs.AVAILABLE:
        raise UsageError("watch reads Linux's /proc, and this system has none")
    if bool(command) == (pid is not None):
        raise UsageError("give either a command, as in `watch -- python train.py`, or --pid")
    if step_pattern is not None:
        if pid is not None:
            raise UsageError("--step-pattern: a running job's output cannot be read with --pid")
        _check_pattern(step_pattern)
    for option, path in (("--json", json), ("--html", html)):
        if path:
            _check_output(path, option)
    if json and html and json.resolve() == html.resolve():
        raise UsageError("--json and --html must name different files")
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.json"
    return Options(
        command,
        pid,
        shlex.join(command if pid is None else _command_of(pid)),
        step_pattern,
        None if memory_limit is None else _limit(memory_limit),
        json or cache_folder() / "watch" / name,
        html,
    )


def _check_pattern(text: str) -> None:
    try:
        pattern = re.compile(text)
    except (re.error, RecursionError, OverflowError) as error:
        raise UsageError(f"--step-pattern {text!r} is not a regular expression: {error}") from None
    if pattern.groups > 1:
        raise UsageError(
            f"--step-pattern {text!r} has {pattern.groups} groups. Keep one, round the step's "
            "time, and write the others as (?:...)"
        )
    if pattern.search(""):
        raise UsageError(f"--step-pattern {text!r} matches empty text, so any line would be a step")


def _check_output(path: Path, option: str) -> None:
    check_writable(path, option)
    if not path.exists() or path.samefile(os.devnull):
        return
    streams = [f"/proc/self/fd/{number}" for number in (1, 2)]
    if not path.is_file() or any(os.path.exists(each) and path.samefile(each) for each in streams):
        raise UsageError(f"{option}: {path} is a stream or takes the job's output; name a file")


def _limit(text: str) -> int:
    try:
        limit = units.parse_size(text)
    except ValueError as error:
        raise UsageError(f"--memory-limit: {error}") from None
    if not 2**20 <= limit < 2**60:
        raise UsageError(f"--memory-limit {text} is {units.size(limit)}; give a size such as 32GiB")
    return limit


def _command_of(pid: int) -> list[str]:
    status = procfs.status(pid)
    if not status or status.zombie or pid == os.getpid():
        raise UsageError(f"--pid {pid}: no such process is running")
    if (leader := procfs.counters(f"/proc/{pid}/status").get("Tgid", pid)) != pid:
        raise UsageError(f"--pid {pid} is a thread; give its process, {leader}")
    if not procfs.read(f"/proc/{pid}/smaps_rollup"):
        raise UsageError(f"--pid {pid}: its memory cannot be read. Run watch as its user")
    return os.fsdecode(procfs.read(f"/proc/{pid}/cmdline") or b"").rstrip("\0").split("\0")
