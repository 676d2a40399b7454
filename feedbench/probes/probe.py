"""What every probe has, and how probes start in a rank and reach its workers."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar

from feedbench.frameworks import registry
from feedbench.frameworks.events import Listener
from feedbench.system.descendants import call_in_each
from feedbench.system.logs import tolerate

_FILES = "recording-"  # Each process's file is named so, with its pid.


@dataclass(frozen=True)
class Recorder:
    """Appends to a launch's recording, whose format `model/recording.py` describes."""

    scratch: str
    rank: int = 0

    def write(self, *records: tuple[Any, ...]) -> None:
        """Write NamedTuples of one kind."""
        if records:
            # A setting may be one of NumPy's integers.
            line = json.dumps([type(records[0]).__name__, self.rank, records], default=int) + "\n"
            with open(f"{self.scratch}/{_FILES}{os.getpid()}", "ab") as file:
                file.write(line.encode())

    def try_to_write(self, *records: tuple[Any, ...]) -> None:
        """Write them, unless the disk is full: that error must not pass through the user's code."""
        with tolerate(OSError):
            self.write(*records)


def recorded(scratch: str) -> Iterator[bytes]:
    """Yield what each process has written."""
    return (file.read_bytes() for file in Path(scratch).glob(f"{_FILES}*"))


@dataclass(eq=False)
class Probe(Listener):
    """A command makes it, and a copy runs in each rank. Its dataclass fields are its settings."""

    in_workers: ClassVar[bool] = False

    def start(self, recorder: Recorder) -> None:
        """Begin in a rank, once its loader is imported or found."""
        self.recorder = recorder

    def start_in_worker(self, recorder: Recorder) -> None:
        """With `in_workers`, begin in each process that the rank or one of its workers starts."""
        self.start(recorder)

    def __reduce__(self) -> tuple[Any, ...]:
        """Send only its settings to another process, and not what it has gathered."""
        return type(self), tuple(getattr(self, each.name) for each in fields(self))


def named(*names: str) -> tuple[Probe, ...]:
    """Return probes that take no settings, by names such as `heap.HeapInUse`."""
    return tuple(resolve_name(f"feedbench.probes.{name}")() for name in names)


def start(probes: Sequence[Probe], recorder: Recorder) -> None:
    for probe in probes:
        probe.start(recorder)
    registry.listen(*probes)
    if carried := [each for each in probes if each.in_workers]:
        call_in_each(_start_in_worker, carried, recorder)


def _start_in_worker(probes: Sequence[Probe], recorder: Recorder) -> None:
    for probe in probes:
        probe.start_in_worker(recorder)
    registry.listen(*probes)
