"""Find the stored result at which an effect first shows."""

from itertools import pairwise

from msgspec import Struct

from feedbench.history.dashboard.changes import Change, Effect, has_value, package_changes
from feedbench.history.dashboard.records import Cell, History, Run, Timeline


class EffectSource(Struct, frozen=True):
    timeline: Timeline
    cell: Cell
    number: int  # The run's index in the timeline.

    @property
    def run(self) -> Run:
        return self.timeline.runs[self.number]


def source_of(history: History, change: Change, effect: Effect) -> EffectSource:
    series = effect.benchmark, effect.reader, effect.gpus
    ends = change.previous.hash, change.commit.hash
    for timeline in history.timelines:
        if (timeline.machine, timeline.variant) != (effect.machine, effect.variant):
            continue
        results = [
            EffectSource(timeline, cell, number)
            for number, run in enumerate(timeline.runs)
            if run.commit in ends
            for cell, reading in run.readings.items()
            if (cell.benchmark, cell.reader, cell.gpus) == series and has_value(reading)
        ]
        for before, after in pairwise(results):
            commits = before.run.commit, after.run.commit
            if commits == ends and package_changes(before.run, after.run) == change.packages:
                return after
    raise LookupError(f"{effect} is not of this history")
