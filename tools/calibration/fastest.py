"""`fast` against the best other reader on each workload. A group of rows is from one `compare`."""

import statistics
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import feedbench
from feedbench.analysis.stats import intervals
from feedbench.pipelines.catalog import REFERENCE_READERS, WORKLOADS
from feedbench.pipelines.staging import default_data
from feedbench.report.numbers import with_interval
from tools.calibration.common import MIB, Options, Rows, judged, succeeded

COLUMNS = ("Work", "Ours", "Against", "Samples/s", "Ratio", "Goal", "Above imports, MiB")
_PEERS = (
    *(f"{each}:transform=native" for each in ("tfdata", "grain", "spdl")),
    *("dali", "torch:transform=v2"),
)
_TUTORIAL = "torch:transform=torchvision"
_LIMIT = f"{Path(__file__).with_name('crop_only.py')}:build"
_EXACT, _CROPPED = "fast:decode=exact", "fast:decode=cropped"


class Duel(NamedTuple):
    """Ours against the fastest of `others`. With no goal, its interval should be above 1."""

    own: str
    others: tuple[str, ...]
    goal: float | None = None
    compares_memory: bool = True


class Group(NamedTuple):
    workload: str
    steps: int
    rounds: int
    duels: list[Duel]
    dtype: str | None = None
    on_photos: bool = False


_LEADS = [Duel(own, _PEERS, 1.25) for own in (_EXACT, _CROPPED)]
_GROUPS = [
    Group(
        *("classify", 32, 6),
        [*_LEADS, *(Duel(own, (_LIMIT,), 0.85, False) for own in (_EXACT, _CROPPED))],
        *("uint8", True),
    ),
    Group("classify", 24, 5, [*_LEADS, Duel(_EXACT, (_TUTORIAL,))], "float32", True),
    Group("classify", 48, 4, [Duel("fast:cache=decoded", (_EXACT,), 5, False)], "uint8"),
    Group("segment", 24, 4, [Duel("fast", REFERENCE_READERS, 1.5)]),
    Group("detect", 48, 10, [Duel("fast", REFERENCE_READERS)]),
    Group("speech", 48, 5, [Duel("fast", REFERENCE_READERS)]),
    Group("voxels", 96, 5, [Duel("fast", REFERENCE_READERS)]),
    Group("text", 200, 8, [Duel("fast", REFERENCE_READERS)]),
    Group("video", 12, 8, [Duel("fast", REFERENCE_READERS)]),
]


def rows(options: Options) -> Rows:
    for group in _GROUPS:
        labels = group.workload, group.dtype, "photographs" if group.on_photos else None
        work = ", ".join(filter(None, labels))
        if not options.wants([work]) or (group.on_photos and not options.photos):
            continue
        rates, memory = _compared(group, options)
        means = {target: statistics.geometric_mean(each) for target, each in rates.items()}
        print(work, {each: (round(means[each]), memory[each]) for each in means}, file=sys.stderr)
        for own, others, goal, compares_memory in group.duels:
            best, least = max(others, key=means.__getitem__), min(map(memory.__getitem__, others))
            lead = intervals.ratio(rates[own], rates[best])
            is_met = lead.value >= goal if goal else (lead.low or 0) > 1
            sizes = judged(f"{memory[own]} and {least}", memory[own] <= 1.1 * least)
            yield (
                work,
                f"`{own}`",
                "the limit" if best == _LIMIT else f"`{best}`",
                f"{means[own]:,.0f} and {means[best]:,.0f}",
                judged(with_interval(lead, decimals=2), is_met),
                f"{goal or 'over 1'}",
                sizes if compares_memory else "",
            )


def _compared(group: Group, options: Options) -> tuple[dict[str, list[float]], dict[str, int]]:
    """Return each target's capacity in every round, and its median MiB above imports."""
    named = dict.fromkeys(each for duel in group.duels for each in (duel.own, *duel.others))
    targets = {_with_dtype(each, group.dtype): each for each in named}
    size = WORKLOADS[group.workload].batch_size
    data = options.photos if group.on_photos else default_data(group.workload, lambda _: None)
    work: dict[str, Any] = {"workload": group.workload, "data": data, "batch_size": size}
    work |= {"steps": group.steps, "samples": 8 * group.steps * size, "step_time": 0}
    found = feedbench.compare(*targets, rounds=group.rounds, **work)
    rates, added = defaultdict(list), defaultdict(list)
    for result in map(succeeded, found.results):
        name = targets[result.scenario.target]
        rates[name].append(result.metrics.capacity_samples_per_s or 0)
        added[name].append((result.metrics.added_memory_bytes or 0) / MIB)
    return rates, {name: round(statistics.median(each)) for name, each in added.items()}


def _with_dtype(target: str, dtype: str | None) -> str:
    if not dtype or target == _LIMIT:
        return target
    return f"{target}{',' if ':' in target else ':'}dtype={dtype}"
