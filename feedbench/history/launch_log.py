"""Record each launch's value with the host's speed, which asv's results have no place for.

asv's benchmark process appends to a log, and the plugin moves the lines beside the result file.
"""

import json
import os
from collections import defaultdict
from pathlib import Path

import msgspec

from feedbench.model.credentials import redacted
from feedbench.model.files.atomic import write_atomically

SUFFIX = ".launches"

Key = tuple[str, str, int]  # The benchmark, the reader and the GPU count.
Launch = tuple[float, float]  # The value, and the seconds that the host took for fixed work.
_Line = tuple[str, str, str, int, float, float]


def append(key: Key, launch: Launch) -> None:
    append_line(SUFFIX, [*key, *launch])


def append_line(suffix: str, values: list[object]) -> None:
    """Add a line for the sidecar with this suffix, to a log in the folder of asv's environment."""
    if "ASV_ENV_DIR" in os.environ:
        with _log(os.environ["ASV_ENV_DIR"], suffix).open("a") as log:
            print(json.dumps([os.environ.get("ASV_COMMIT", ""), *redacted(values)]), file=log)


def _log(environment: str, suffix: str) -> Path:
    return Path(environment, f"{suffix[1:]}.log")


def move_beside(result: Path, environment: str, commit: str, suffix: str = SUFFIX) -> None:
    log, sidecar = _log(environment, suffix), result.with_suffix(suffix)
    if log.exists():
        lines = [line for line in log.read_bytes().splitlines(True) if commit.encode() in line]
        earlier = sidecar.read_bytes() if sidecar.exists() else b""
        write_atomically(sidecar, earlier + b"".join(lines))
        log.unlink()


def parse(text: str) -> dict[Key, list[Launch]]:
    """Return the launches, oldest first, including those of earlier runs of the same commit."""
    launches = defaultdict(list)
    for line in filter(str.strip, text.splitlines()):
        _, benchmark, reader, gpus, value, host_s = msgspec.convert(json.loads(line), _Line)
        if 0 < value < 1e100 and 0 < host_s < 1e100:
            launches[benchmark, redacted(reader), gpus].append((value, host_s))
    return launches
