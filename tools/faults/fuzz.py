"""Give each parser mutated input, under a cap on time and memory."""

import argparse
import itertools
import random
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from feedbench.model import units
from tools.faults.fuzzing.parsers import PARSERS
from tools.faults.fuzzing.sandbox import CAP_BYTES, CAP_S, Sandbox


def trials(name: str, seed: int, numbers: Iterable[int], keep_in: Path) -> Iterator[str | None]:
    """Each input's fault, if it has one. An input depends only on the name, seed and number."""
    make, use = PARSERS[name]
    with Sandbox(use) as sandbox:
        for number in numbers:
            (folder := keep_in / f"{name}-{seed}-{number}").mkdir(parents=True)
            text = make(random.Random(folder.name), folder)
            if fault := sandbox.fault_of(folder, text):
                (folder / ".argument").write_text(text, errors="surrogateescape")
                yield f"{folder}: {fault}"
            else:
                shutil.rmtree(folder)
                yield None


def numbers_for(seconds: float) -> Iterator[int]:
    deadline = time.monotonic() + seconds
    return itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count())


def add_options(options: argparse.ArgumentParser) -> None:
    names = ", ".join(PARSERS)
    options.add_argument("parsers", nargs="*", type=_parser_name, metavar="PARSER", help=names)
    options.add_argument("--seconds", type=float, default=120, help="shared among the parsers")
    options.add_argument("--seed", type=int, default=0)


def _parser_name(name: str) -> str:
    if name not in PARSERS:
        raise argparse.ArgumentTypeError(f"{name!r} is none of {', '.join(PARSERS)}")
    return name


def run(given: argparse.Namespace) -> list[str]:
    names = given.parsers or list(PARSERS)
    keep_in = Path(tempfile.mkdtemp(prefix="feedbench-fuzz-"))
    print(f"Seed {given.seed}. An input may take {CAP_S} s and {units.size(CAP_BYTES)}.\n")
    print("| Parser | Inputs | Faults |\n|---|---:|---:|", flush=True)
    faults: list[str] = []
    for name in names:
        outcomes = list(trials(name, given.seed, numbers_for(given.seconds / len(names)), keep_in))
        faults += (found := list(filter(None, outcomes)))
        print(f"| {name} | {len(outcomes):,} | {len(found):,} |", flush=True)
    if faults:
        print("\nEach folder below holds the input's files, and its text in .argument.")
    else:
        keep_in.rmdir()
    return faults
