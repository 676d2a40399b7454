"""Record what each cell would need to feed 1, 4 and 8 GPUs, in a sidecar like the launch log."""

import json
import statistics
from collections import defaultdict
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from feedbench.analysis import forecast
from feedbench.history import launch_log
from feedbench.model.credentials import redacted
from feedbench.model.forecast import Need
from feedbench.model.result import Result

SUFFIX = ".needs"

Key = tuple[str, str, int]  # The suite, the reader and the GPU count.


class Needs(Struct, frozen=True):
    short_of_cores: bool
    needs: Annotated[list[Need], Meta(max_length=16)]


_Line = tuple[str, str, str, int, Needs]


def append(key: Key, result: Result) -> None:
    found = Needs(forecast.lacks_cores(result), forecast.needs([result]))
    launch_log.append_line(SUFFIX, [*key, msgspec.to_builtins(found)])


def parse(text: str) -> dict[Key, Needs]:
    """Return each cell's launches as one: their median, and short of cores if most were."""
    launches = defaultdict(list)
    for line in filter(str.strip, text.splitlines()):
        _, suite, reader, gpus, found = msgspec.convert(json.loads(line), _Line)
        if all(0 <= each.cores < 1e9 and 0 <= each.memory_bytes < 2**62 for each in found.needs):
            launches[suite, redacted(reader), gpus].append(found)
    return {key: _typical(found) for key, found in launches.items()}


def by_reader(cells: dict[Key, Needs], suite: str) -> dict[str, list[Need]]:
    """Return each reader's needs from its fewest GPUs, where ranks disturb each other least."""
    found: dict[str, list[Need]] = {}
    for (name, reader, _), cell in sorted(cells.items(), key=lambda item: item[0][2]):
        if name == suite and cell.needs:
            found.setdefault(reader, cell.needs)
    return found


def _typical(launches: list[Needs]) -> Needs:
    needs = [
        Need(
            same[0].gpus,
            statistics.median(each.cores for each in same),
            statistics.median_low(each.memory_bytes for each in same),
        )
        for same in zip(*(each.needs for each in launches if each.needs), strict=False)
    ]
    return Needs(2 * sum(each.short_of_cores for each in launches) >= len(launches), needs)
