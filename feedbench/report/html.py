"""A Result as one HTML page that needs no network."""

from importlib.resources import files
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs

from feedbench.report import summary
from feedbench.result import Result

_MIB = 2**20


def result_page(result: Result) -> bytes:
    return render(
        title=f"feedbench: {result.scenario.target}",
        headline=summary.headline(result),
        tables=[summary.figures(result), summary.conditions(result)],
        findings=result.findings,
        charts=[chart for chart in (_memory_chart(result), _step_chart(result)) if chart["traces"]],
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


def _step_chart(result: Result) -> dict[str, Any]:
    steps = result.series.steps
    traces: dict[str, dict[str, Any]] = {}
    for at, phase, seconds in zip(steps.time_s, steps.phase, steps.step_s, strict=True):
        if phase != "first":
            trace = traces.setdefault(phase, {"name": phase, "mode": "markers", "x": [], "y": []})
            trace["x"].append(at)
            trace["y"].append(seconds * 1000)
    return {"title": "Step time", "x": "seconds", "y": "ms", "traces": list(traces.values())}
