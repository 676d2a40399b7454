"""Render a history and its changes as one HTML page that needs no network."""

import json
import math
from collections import defaultdict
from datetime import UTC, datetime
from importlib.resources import files
from itertools import pairwise
from typing import Any
from urllib.parse import urlencode

import jinja2
from plotly.offline import get_plotlyjs

from feedbench.history.dashboard import change_text
from feedbench.history.dashboard.changes import Dashboard, Effect, package_changes
from feedbench.history.dashboard.records import METRICS, Cell, History, Reading, Run, Timeline
from feedbench.report.forecast import NEEDS_TITLE, need


def page(history: History, found: Dashboard) -> bytes:
    def asset(name: str) -> str:
        return files(__package__).joinpath(f"dashboard.{name}").read_text(encoding="utf-8")

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    data = json.dumps(_data(history, found), allow_nan=False, separators=(",", ":"))
    html = environment.from_string(asset("html")).render(
        history=history,
        found=found,
        text=change_text,
        view=_view,
        day=_day,
        needs_title=NEEDS_TITLE,
        style=asset("css"),
        plotly=get_plotlyjs(),
        charts=asset("charts.js"),
        script=asset("js"),
        data=data.replace("<", "\\u003c"),  # No text may end the script element.
    )
    return html.encode(errors="replace")


def _day(time: int) -> str:
    return datetime.fromtimestamp(time, UTC).date().isoformat()


def _view(effect: Effect, commit: str) -> str:
    """Return the URL fragment that selects the charts of this effect."""
    chosen = {
        "machine": effect.machine,
        "workload": effect.workload,
        "reader": effect.reader,
        "gpus": effect.gpus,
        "commit": commit[:12],
    }
    given = {name: value for name, value in chosen.items() if value not in ("", None)}
    return "#" + urlencode(given, errors="replace")


def _data(history: History, found: Dashboard) -> dict[str, Any]:
    columns = {name: number for number, name in enumerate(history.commits)}
    marks = defaultdict(list)
    for change in found.changes:
        for each in change.effects:
            key = each.machine, each.variant, each.benchmark, each.reader, each.gpus
            marks[key].append(
                {
                    "commit": columns[change.commit.hash],
                    "sameCommit": not change.commits,
                    "verdict": each.verdict,
                    "size": change_text.percent(each.ratio),
                }
            )
    metrics = {metric: number for number, metric in enumerate(METRICS.values())}
    series = []
    for number, timeline in enumerate(history.timelines):
        runs = timeline.runs + timeline.off_branch
        for cell in dict.fromkeys(cell for run in runs for cell in run.readings):
            key = timeline.machine, timeline.variant, cell.benchmark, cell.reader, cell.gpus
            series.append(
                {
                    "timeline": number,
                    "workload": cell.workload,
                    "reader": cell.reader,
                    "gpus": cell.gpus,
                    "metric": metrics.setdefault(cell.metric, len(metrics)),
                    "points": [_point(cell, run.readings.get(cell)) for run in runs],
                    "steps": marks[key],
                    "needs": _needs(cell, runs),
                }
            )
    return {
        "branch": history.branch,
        "commits": [
            {
                "hash": each.hash,
                "subject": each.subject,
                "author": each.author,
                "day": _day(each.time),
                "url": each.url,
                "onBranch": each.position is not None,
            }
            for each in history.commits.values()
        ],
        "metrics": [
            {"title": each.title, "unit": each.unit, "higherIsBetter": each.inverted}
            for each in metrics
        ],
        "timelines": [_timeline_data(timeline, columns) for timeline in history.timelines],
        "series": series,
    }


def _needs(cell: Cell, runs: list[Run]) -> dict[int, Any]:
    """Return, by run, whether the cell was short of cores, and what would feed each GPU count."""
    return {
        number: [found.short_of_cores, [[each.gpus, need(each)] for each in found.needs]]
        for number, run in enumerate(runs)
        if (found := run.needs.get(cell))
    }


def _timeline_data(timeline: Timeline, columns: dict[str, int]) -> dict[str, Any]:
    events = [
        {
            "run": number,
            "packages": [change_text.package(each) for each in changes],
            "major": before.versions != after.versions,
        }
        for number, (before, after) in enumerate(pairwise(timeline.runs), 1)
        if (changes := package_changes(before, after))
    ]
    newest = (timeline.runs or timeline.off_branch)[-1]
    return {
        "machine": timeline.machine,
        "hardware": timeline.setup.machine.description,
        "variant": timeline.variant,
        "versions": ", ".join(map(" ".join, newest.versions.items())),
        "commits": [columns[run.commit] for run in timeline.runs + timeline.off_branch],
        "events": events,
    }


def _point(cell: Cell, reading: Reading | None) -> list[float] | str | None:
    """Return the median, the number of launches and, from two launches on, the quartiles."""
    if reading is None:
        return None
    if reading.value is None:
        return "failed"
    if math.isnan(reading.value):
        return "skipped"
    figures = [reading.value]
    if reading.low is not None and reading.high is not None:
        figures += [reading.low, reading.high]
    if cell.metric.inverted:
        if min(figures) < 1e-100:
            return "failed"
        figures = [1 / each for each in (figures[0], *figures[:0:-1])]
    value, *quartiles = (float(f"{each:.4g}") for each in figures)
    return [value, reading.launches, *quartiles]
