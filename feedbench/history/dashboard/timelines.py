"""Arrange runs in timelines: an upgrade continues a line, and a version matrix makes several."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import groupby, pairwise

from msgspec.structs import replace

from feedbench.history.dashboard.records import Commit, Machine, Run, Setup, Timeline

_SAME_RAM_WITHIN = 0.03  # The kernel reserves a little more or less at each boot.
_MOST_VERSION_SWITCHES = 3  # An upgrade, its rollback and a second try. More is a matrix.

_Lane = dict[int, list[Run]]  # The runs of one timeline, by position on the branch.


def build_timelines(runs: list[Run], commits: Mapping[str, Commit]) -> list[Timeline]:
    machines = _merge_machines(runs)
    namesakes = Counter(machine.name for machine in set(machines.values()))
    by_setup: dict[Setup, list[Run]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.measured):
        by_setup[replace(run.setup, machine=machines[run.setup.machine])].append(run)
    timelines = []
    for setup, group in by_setup.items():
        lines = [_in_order(lane) for lane in _lanes(group, commits)] or [[]]
        off_branch: list[list[Run]] = [[] for _ in lines]
        for run in group:
            if commits[run.commit].position is None:
                distances = [_distance(line[-1], run) if line else 0 for line in lines]
                off_branch[distances.index(min(distances))].append(run)
        name = setup.machine.name
        label = name if namesakes[name] == 1 else f"{name} ({setup.machine.description})"
        where = [label, setup.gpu or setup.device]
        machine = ", ".join([*filter(None, where), *map("=".join, setup.variables)])
        for line, variant, apart in zip(lines, _variants(lines), off_branch, strict=True):
            timelines.append(Timeline(setup, machine, variant, line, apart))
    return timelines


def _merge_machines(runs: list[Run]) -> dict[Machine, Machine]:
    """Map each description of a machine to the first that differs only by a little RAM."""

    def alike(one: Machine, other: Machine) -> bool:
        if not (one.ram_bytes and other.ram_bytes) or replace(one, ram=other.ram) != other:
            return one == other
        return abs(one.ram_bytes / other.ram_bytes - 1) <= _SAME_RAM_WITHIN

    first: dict[Machine, Machine] = {}
    for machine in dict.fromkeys(run.setup.machine for run in runs):
        first[machine] = next((each for each in first.values() if alike(each, machine)), machine)
    return first


def _lanes(runs: list[Run], commits: Mapping[str, Commit]) -> list[_Lane]:
    environments: dict[frozenset[tuple[str, str]], _Lane] = defaultdict(dict)
    for run in runs:
        if (position := commits[run.commit].position) is not None:
            # Of two files for one commit and environment, the later wins, as in asv.
            environments[frozenset(run.versions.items())][position] = [run]
    lanes: list[_Lane] = []
    for new in sorted(environments.values(), key=min):
        first = new[min(new)][0]
        if free := [lane for lane in lanes if not _side_by_side(lane, new)]:
            _join(min(free, key=lambda lane: _distance(lane[max(lane)][-1], first)), new)
        elif ended := [lane for lane in lanes if _is_upgraded_to(lane, new)]:
            # Some commits were measured again after an upgrade. Those run beside the line.
            end = max(ended[0])
            lanes.append({at: each for at, each in new.items() if at < end})
            _join(ended[0], {at: each for at, each in new.items() if at >= end})
        else:
            lanes.append(new)
    return [lane for lane in lanes if lane]


def _join(lane: _Lane, new: _Lane) -> None:
    for position, runs in new.items():
        lane.setdefault(position, []).extend(runs)


def _side_by_side(lane: _Lane, new: _Lane) -> bool:
    """Whether both measured two commits in a row, or they take turns, as in a version matrix."""
    owners = [(at in lane, at in new) for at in sorted(lane.keys() | new.keys())]
    if any(all(one + other) for one, other in pairwise(owners)):
        return True
    stretches = len(list(groupby(owner for owner in owners if not all(owner))))
    return max(stretches - 1, sum(map(all, owners))) > _MOST_VERSION_SWITCHES


def _is_upgraded_to(lane: _Lane, new: _Lane) -> bool:
    """Whether the old packages were never used again, and the new carry on from their end."""
    last_old = max(run.measured for runs in lane.values() for run in runs)
    first_new = min(runs[0].measured for runs in new.values())
    return last_old < first_new and min(lane) < min(new) and max(lane) <= max(new)


def _distance(one: Run, other: Run) -> int:
    """Return how far their package versions differ."""
    return len(one.versions.items() ^ other.versions.items())


def _in_order(lane: _Lane) -> list[Run]:
    """Return the runs in commit order. Within a commit, the earlier packages go first."""
    groups = [lane[position] for position in sorted(lane)]
    ordered: list[Run] = []
    for group, following in pairwise([*groups, []]):
        earlier, later = [run.versions for run in ordered[-1:]], [run.versions for run in following]
        ranks = {
            run: (run.versions not in earlier, run.versions in later, run.measured) for run in group
        }
        ordered += sorted(group, key=ranks.__getitem__)
    return ordered


def _variants(lines: list[list[Run]]) -> list[str]:
    if len(lines) == 1:
        return [""]
    newest = [line[-1].versions for line in lines]
    names = sorted({name for each in newest for name, _ in each.items() ^ newest[0].items()})
    labels = [", ".join(f"{name} {each.get(name, 'absent')}" for name in names) for each in newest]
    return [
        f"{label} (measured again)".strip() if label in labels[:number] else label
        for number, label in enumerate(labels)
    ]
