"""The charts of a page, as the data that `page.html` hands to plotly."""

from html import escape
from itertools import cycle
from typing import Any

from plotly.colors import qualitative

from feedbench.compare import view
from feedbench.compare.ranking import MEMORY
from feedbench.model.comparison import Comparison, Estimate, Standing
from feedbench.model.result import MemorySeries, Result, Series
from feedbench.model.units import counted

Chart = dict[str, Any]

_MIB = 2**20
_MOST_MARKS = 30


def of_run(result: Result) -> list[Chart]:
    series = result.series
    return [_process_chart(series), _memory_chart(series.memory, "whole tree"), _step_chart(result)]


def of_watch(series: Series) -> list[Chart]:
    steps = _over_time(
        "Step time", "ms", 1000, "markers", series.steps.time_s, {"step": series.steps.step_s}
    )
    return [_memory_chart(series.memory, "whole job"), _process_chart(series), steps]


def of_comparison(comparison: Comparison) -> list[Chart]:
    targets = dict.fromkeys(row.target for row in comparison.ranking)
    colours = dict(zip(targets, cycle(qualitative.D3), strict=False))
    charts = [
        _scaling_chart(comparison, colours, metric) for metric in (comparison.ranked_on, "step_s")
    ]
    for gpus, rows in view.by_gpus(comparison).items():
        measured = [row for row in rows if {comparison.ranked_on, MEMORY} <= row.metrics.keys()]
        charts.append(_trade_off_chart(gpus, measured, comparison.ranked_on, colours))
        charts.append(_memories_chart(gpus, rows, comparison, colours))
    return charts


def _memory_chart(memory: MemorySeries, whole: str) -> Chart:
    lines = {whole: memory.total_bytes, "of which shared": memory.shared_bytes}
    return _over_time("Memory over time", "MiB", 1 / _MIB, "lines", memory.time_s, lines)


def _over_time(
    title: str, unit: str, scale: float, mode: str, times: list[float], lines: dict[str, Any]
) -> Chart:
    traces = [
        {"name": name, "mode": mode, "x": times, "y": [value * scale for value in values]}
        for name, values in lines.items()
        if values
    ]
    return {"title": title, "x": "seconds", "y": unit, "traces": traces}


def _process_chart(series: Series) -> Chart:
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


def _step_chart(result: Result) -> Chart:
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


def _scaling_chart(comparison: Comparison, colours: dict[str, str], metric: str) -> Chart:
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
    ticks = {"tickvals": list(view.by_gpus(comparison))}
    return {"title": f"{title} by GPUs", "x": "GPUs", "y": unit, "x_axis": ticks, "traces": traces}


def _trade_off_chart(gpus: int, rows: list[Standing], speed: str, colours: dict[str, str]) -> Chart:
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
) -> Chart:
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
