"""A Result or a Comparison as one HTML page that needs no network."""

from html import escape
from importlib.resources import files
from itertools import cycle
from typing import Any

import jinja2
from plotly.colors import qualitative
from plotly.offline import get_plotlyjs

from feedbench.analysis.ranking import MEMORY
from feedbench.comparison import Comparison, Estimate, Standing
from feedbench.report import ranking, summary
from feedbench.result import Result, Series
from feedbench.units import counted

_MIB = 2**20
_MOST_MARKS = 30


def result_page(result: Result) -> bytes:
    return render(
        title=f"feedbench: {result.scenario.target}",
        headline=summary.headline(result),
        tables=[summary.checks(result), summary.figures(result), summary.conditions(result)],
        findings=result.findings,
        charts=[
            chart
            for chart in (process_chart(result.series), _memory_chart(result), _step_chart(result))
            if chart["traces"]
        ],
    )


def comparison_page(comparison: Comparison) -> bytes:
    groups = ranking.by_gpus(comparison)
    targets = dict.fromkeys(row.target for row in comparison.ranking)
    colours = dict(zip(targets, cycle(qualitative.D3), strict=False))
    charts = [
        _scaling_chart(comparison, colours, metric) for metric in (comparison.ranked_on, "step_s")
    ]
    for gpus, rows in groups.items():
        measured = [row for row in rows if {comparison.ranked_on, MEMORY} <= row.metrics.keys()]
        charts.append(_trade_off_chart(gpus, measured, comparison.ranked_on, colours))
        charts.append(_memories_chart(gpus, rows, comparison, colours))
    return render(
        title="feedbench: comparison",
        headline=ranking.headline(comparison),
        rankings=[
            {
                "title": counted(gpus, "GPU"),
                "rows": ranking.table(comparison, rows),
                "ties": ranking.tie_lines(rows),
            }
            for gpus, rows in groups.items()
        ],
        tables=[ranking.conditions(comparison)],
        findings=comparison.findings,
        charts=[chart for chart in charts if chart["traces"]],
    )


def render(**content: Any) -> bytes:
    source = files("feedbench.report").joinpath("page.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True).from_string(source)
    return template.render(plotly=get_plotlyjs(), **content).encode(errors="replace")


def _memory_chart(result: Result) -> dict[str, Any]:
    memory = result.series.memory
    lines = {"whole tree": memory.total_bytes, "of which shared": memory.shared_bytes}
    traces = [
        {"name": name, "mode": "lines", "x": memory.time_s, "y": [value / _MIB for value in values]}
        for name, values in lines.items()
        if values
    ]
    return {"title": "Memory over time", "x": "seconds", "y": "MiB", "traces": traces}


def process_chart(series: Series) -> dict[str, Any]:
    """Processes of one name share a colour and an entry in the legend."""
    names = list(dict.fromkeys(each.name for each in series.processes))
    colours = dict(zip(names, cycle(qualitative.D3), strict=False))
    traces: list[dict[str, Any]] = []
    for each in series.processes:
        name = escape(each.name, quote=False)
        traces.append(
            {
                "name": name,
                "legendgroup": name,
                "showlegend": all(trace["name"] != name for trace in traces),
                "hovertext": f"pid {each.pid}",
                "mode": "lines",
                "line": {"color": colours[each.name]},
                "x": each.time_s,
                "y": [value / _MIB for value in each.bytes],
            }
        )
    marks = [(at, f"epoch {epoch}") for epoch, at in enumerate(series.epoch_starts_s)]
    title = "Memory of each process"
    return {
        "title": title,
        "x": "seconds",
        "y": "MiB",
        "traces": traces,
        "marks": marks[:_MOST_MARKS],
    }


def _step_chart(result: Result) -> dict[str, Any]:
    steps = result.series.steps
    traces: dict[str, dict[str, Any]] = {}
    for at, phase, seconds in zip(steps.time_s, steps.phase, steps.step_s, strict=True):
        if phase != "first":
            trace = traces.setdefault(phase, {"name": phase, "mode": "markers", "x": [], "y": []})
            trace["x"].append(at)
            trace["y"].append(seconds * 1000)
    return {"title": "Step time", "x": "seconds", "y": "ms", "traces": list(traces.values())}


def _trace(row: Standing, colours: dict[str, str], mode: str, **points: Any) -> dict[str, Any]:
    # Plotly reads tags in a name.
    name = escape(row.target + "".join(f" ({note})" for note in row.notes), quote=False)
    colour = {"color": colours[row.target]}
    return {"name": name, "mode": mode, "line": colour, "marker": colour | {"size": 9}, **points}


def _with_bars(axis: str, estimates: list[Estimate], scale: float = 1) -> dict[str, Any]:
    above = [((each.high or each.value) - each.value) * scale for each in estimates]
    below = [(each.value - (each.low or each.value)) * scale for each in estimates]
    bars = {"array": above, "arrayminus": below, "thickness": 1}
    return {axis: [each.value * scale for each in estimates], f"error_{axis}": bars}


def _scaling_chart(comparison: Comparison, colours: dict[str, str], metric: str) -> dict[str, Any]:
    title, unit, scale = (
        ("Step time", "ms", 1000) if metric == "step_s" else ("Speed", "samples/s", 1)
    )
    traces = []
    for target in colours:
        if rows := [
            row for row in comparison.ranking if row.target == target and metric in row.metrics
        ]:
            heights = _with_bars("y", [row.metrics[metric] for row in rows], scale)
            traces.append(
                _trace(rows[0], colours, "lines+markers", x=[row.gpus for row in rows], **heights)
            )
    ticks = {"tickvals": list(ranking.by_gpus(comparison))}
    return {"title": f"{title} by GPUs", "x": "GPUs", "y": unit, "x_axis": ticks, "traces": traces}


def _trade_off_chart(
    gpus: int, rows: list[Standing], speed: str, colours: dict[str, str]
) -> dict[str, Any]:
    traces = [
        _trace(
            row,
            colours,
            "markers",
            **_with_bars("x", [row.metrics[MEMORY]], 1 / _MIB),
            **_with_bars("y", [row.metrics[speed]]),
        )
        for row in rows
    ]
    title = f"Speed against memory, {counted(gpus, 'GPU')}"
    return {"title": title, "x": "MiB above imports", "y": "samples/s", "traces": traces}


def _memories_chart(
    gpus: int, rows: list[Standing], comparison: Comparison, colours: dict[str, str]
) -> dict[str, Any]:
    memories = [comparison.results[row.results[-1]].series.memory for row in rows]
    traces = [
        _trace(
            row, colours, "lines", x=memory.time_s, y=[total / _MIB for total in memory.total_bytes]
        )
        for row, memory in zip(rows, memories, strict=True)
        if memory.time_s
    ]
    title = f"Memory over time in the last launch, {counted(gpus, 'GPU')}"
    return {"title": title, "x": "seconds", "y": "MiB", "traces": traces}
