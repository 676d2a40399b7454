"""What changed in a history, and which commit or upgrade did it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from feedbench.history.dashboard.change_points import ChangePoint, Search
from feedbench.history.dashboard.host_drift import at_usual_speed
from feedbench.history.dashboard.records import (
    Cause,
    Cell,
    Change,
    Effect,
    History,
    PackageChange,
    Run,
    Timeline,
)

FALSE_ALARMS = 0.05  # The chance of any in a whole history, shared among all its places.
_SHARES = {"speed": 6, "memory": 1, "other": 1}  # Timings are where a step is hard to see.


@dataclass(frozen=True)
class _Series:
    timeline: Timeline
    cell: Cell
    runs: list[Run]  # Those with a figure.


@dataclass(frozen=True)
class _Sighting:
    """A step in one series, whose place may be in doubt."""

    series: _Series
    steps: dict[Cause, ChangePoint]
    odds: dict[Cause, float]

    @property
    def kind(self) -> tuple[object, ...]:
        step = next(iter(self.steps.values()))
        return self.series.timeline.setup, self.series.cell.metric.family, step.after > step.before


def find_changes(history: History) -> list[Change]:
    """One for each cause, largest first."""
    all_series = [series for timeline in history.timelines for series in _series(timeline)]
    places = sum(
        _SHARES[each.cell.metric.family] * (len(each.runs) - 1) for each in _trials(all_series)
    )
    sightings = [
        sighting
        for series in all_series
        for sighting in _sightings(
            history, series, FALSE_ALARMS * _SHARES[series.cell.metric.family] / places
        )
    ]
    effects: dict[Cause, list[Effect]] = defaultdict(list)
    plausible: dict[Cause, list[Cause]] = {}
    for group, odds in _groups(sightings):
        ranked = sorted(odds, key=lambda cause: -odds[cause])
        # A slow first batch is more likely one more effect of a known cause than a new cause.
        follows = group[0].series.cell.metric.family == "other"
        standing = [each for each in ranked if all(each in one.steps for one in group)]
        cause = next((each for each in standing if follows and each in effects), standing[0])
        effects[cause] += [_effect(each.series, each.steps[cause]) for each in group]
        if not (follows and cause in plausible):
            plausible[cause] = list(dict.fromkeys(plausible.get(cause, []) + ranked))
    changes = [_change(cause, found, plausible[cause]) for cause, found in effects.items()]
    return sorted(changes, key=lambda change: -_size(change.effects[0]))


def package_changes(before: Run, after: Run) -> tuple[PackageChange, ...]:
    """Python and the frameworks first; then the rest, if both runs recorded it."""
    old, new = before.versions, after.versions
    if before.packages and after.packages and before.packages != after.packages:
        old, new = old | before.packages, new | after.packages
    if old == new:
        return ()
    main = before.versions.keys() | after.versions.keys()
    names = sorted(old.keys() | new.keys(), key=lambda name: (name not in main, name))
    changes = (PackageChange(name, old.get(name), new.get(name)) for name in names)
    return tuple(each for each in changes if each.before != each.after)


def _series(timeline: Timeline) -> Iterator[_Series]:
    runs: dict[Cell, list[Run]] = defaultdict(list)
    for run in timeline.runs:
        for cell, reading in run.readings.items():
            if reading.value is not None and 1e-100 < reading.value < 1e100:
                runs[cell].append(run)
    return (_Series(timeline, cell, each) for cell, each in runs.items() if len(each) > 1)


def _trials(all_series: list[_Series]) -> Iterable[_Series]:
    """Timings of the same launches rise and fall together, so they are one chance to be wrong."""
    trials = {}
    for series in sorted(all_series, key=lambda each: len(each.runs)):
        cell = series.cell
        figure = "speed" if cell.metric.family == "speed" else cell.benchmark
        trials[series.timeline, cell.workload, cell.reader, cell.gpus, figure] = series
    return trials.values()


def _sightings(history: History, series: _Series, chance: float) -> Iterator[_Sighting]:
    readings = at_usual_speed([run.readings[series.cell] for run in series.runs])
    search = Search(readings, series.cell.metric, chance)
    for number in range(len(search.cuts)):
        steps, odds = {}, {}
        for cut, likelihood in search.places(number).items():
            # A rival place is kept even if the step would not stand there on its own.
            cause = _cause(history, *series.runs[cut - 1 : cut + 1])
            odds[cause] = likelihood
            if step := search.step_at(cut, number):
                steps[cause] = step
        if steps:
            yield _Sighting(series, steps, odds)


def _cause(history: History, before: Run, after: Run) -> Cause:
    previous, commit = history.commits[before.commit], history.commits[after.commit]
    between = (commit.position or 0) - (previous.position or 0)
    return Cause(commit, previous, between, package_changes(before, after))


def _groups(sightings: list[_Sighting]) -> list[tuple[list[_Sighting], dict[Cause, float]]]:
    """Like steps that may lie at one place are one event, and are placed by all their evidence."""
    groups: list[tuple[list[_Sighting], dict[Cause, float]]] = []
    by_kind: dict[tuple[object, ...], list[int]] = defaultdict(list)
    for new in sorted(
        sightings, key=lambda each: (each.series.cell.metric.family == "other", len(each.odds))
    ):
        for at in by_kind[new.kind]:
            group, odds = groups[at]
            shared = {each: odds[each] + new.odds[each] for each in odds if each in new.odds}
            members = [*group, new]
            best = max(shared, key=shared.__getitem__, default=None)
            fresh = all(each.series is not new.series for each in group)
            if fresh and all(best in each.steps for each in members):
                groups[at] = members, shared
                break
        else:
            by_kind[new.kind].append(len(groups))
            groups.append(([new], new.odds))
    return groups


def _effect(series: _Series, step: ChangePoint) -> Effect:
    cell, metric = series.cell, series.cell.metric
    before, after = (1 / each if metric.inverted else each for each in (step.before, step.after))
    return Effect(
        benchmark=cell.benchmark,
        workload=cell.workload,
        reader=cell.reader,
        gpus=cell.gpus,
        machine=series.timeline.machine,
        variant=series.timeline.variant,
        metric=metric.name,
        title=metric.title,
        unit=metric.unit,
        before=before,
        after=after,
        ratio=after / before,
        low=after / before / step.margin,
        high=after / before * step.margin,
        verdict="worse" if step.after > step.before else "better",
        results_before=step.results_before,
        results_after=step.results_after,
    )


def _size(effect: Effect) -> float:
    return abs(math.log(effect.ratio))


def _change(cause: Cause, effects: list[Effect], plausible: list[Cause]) -> Change:
    verdicts = {effect.verdict for effect in effects}
    # The first batch is paid for once, so however much it moved, it does not lead.
    effects = sorted(effects, key=lambda each: (each.metric == "first_batch_s", -_size(each)))
    return Change(
        cause.commit,
        cause.previous,
        cause.commits,
        cause.packages,
        verdict="mixed"
        if len(verdicts) > 1
        else "regression"
        if "worse" in verdicts
        else "improvement",
        effects=effects,
        alternatives=[each for each in plausible if each != cause],
    )
