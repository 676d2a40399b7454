"""The timeline of a profile: as a chart for the page, and in Chrome's trace format for Perfetto."""

import json
from collections.abc import Iterator
from html import escape
from itertools import pairwise
from typing import Any, NamedTuple

from feedbench.model.records import NEXT, TimedTask
from feedbench.report.charts import Chart, colours_of

_MOST_CHARTED = 4000
_FIRST_SHOWN = slice(6, 13)  # Steps: past the start, and few enough that a stage can be seen.


class _Span(NamedTuple):
    name: str
    pid: int
    thread: int
    start: float
    end: float
    is_task: bool = True


def _spans(tasks: list[TimedTask]) -> Iterator[_Span]:
    taken = [task for task in tasks if task.track == NEXT]
    for before, after in pairwise(taken):
        if before.pid == after.pid:
            yield _Span("training step", after.pid, 0, before.end, after.start)
    in_loop = {(task.pid, task.thread) for task in taken}
    for task in (each for each in tasks if each.end > each.start):
        name = "waiting for a batch" if task.track == NEXT else task.track.partition(" by ")[0]
        thread = 0 if (task.pid, task.thread) in in_loop else task.thread
        yield _Span(name, task.pid, thread, task.start, task.end)
        for stage, start, end in task.spans:
            yield _Span(stage, task.pid, thread, start, end, is_task=False)


def _lanes(spans: list[_Span]) -> dict[tuple[int, int], str]:
    """Return each thread's name, with the training loop first."""
    takers = {span.pid for span in spans if not span.thread}
    lanes = {(pid, 0): "training loop" for pid in takers}
    for pid, thread in sorted({(span.pid, span.thread) for span in spans}):
        who = "main process" if pid in takers else f"worker {pid}"
        lanes.setdefault((pid, thread), who if thread == pid else f"{who}, thread {thread}")
    return lanes


def trace(tasks: list[TimedTask]) -> bytes:
    zero, spans = tasks[0].start if tasks else 0.0, list(_spans(tasks))
    events: list[dict[str, Any]] = [
        {"ph": "M", "name": "thread_name", "pid": pid, "tid": thread, "args": {"name": name}}
        for (pid, thread), name in _lanes(spans).items()
    ]
    for span in spans:
        start, end = (round((at - zero) * 1e6) for at in (span.start, span.end))
        place = {"pid": span.pid, "tid": span.thread}
        events.append({"ph": "X", "name": span.name, **place, "ts": start, "dur": end - start})
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}).encode()


def chart(tasks: list[TimedTask]) -> Chart:
    """Return the first seconds as thick lines, with each stage drawn over its task."""
    spans = sorted(_spans(tasks), key=lambda span: span.start)[:_MOST_CHARTED]
    lanes, colours = _lanes(spans), colours_of(span.name for span in spans)
    traces: dict[str, dict[str, Any]] = {}
    for span in spans:
        line = {"width": 18 if span.is_task else 10, "color": colours[span.name]}
        blank = {"name": escape(span.name, quote=False), "mode": "lines", "line": line}
        drawn = traces.setdefault(span.name, blank | {"x": [], "y": []})
        drawn["x"] += [round(at - spans[0].start, 5) for at in (span.start, span.end)] + [None]
        drawn["y"] += [lanes[span.pid, span.thread]] * 2 + [None]
    axis = {"type": "category", "autorange": "reversed", "categoryarray": [*lanes.values()]}
    steps = [span.end - spans[0].start for span in spans if span.name == "training step"]
    shown = steps[_FIRST_SHOWN] if len(steps) > _FIRST_SHOWN.stop else None
    return {
        "title": "Timeline",
        "x": "seconds (double-click for more)",
        "x_axis": {"range": [shown[0], shown[-1]]} if shown else {},
        "y": "",
        "y_axis": axis,
        "traces": list(traces.values()),
    }
