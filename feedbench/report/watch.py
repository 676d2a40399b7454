"""A watched job in words, for a terminal and for a page."""

import io
from pathlib import Path
from typing import Any

from rich.console import Console

from feedbench.records.watch import Record
from feedbench.report import summary, terminal
from feedbench.result import Result
from feedbench.units import counted, duration, long_time, size


def headline(result: Result, record: Record) -> str:
    if result.status == "failed":
        cause = result.findings[0]
        return f"Failed ({cause.code}): {cause.message}"
    if warnings := [each for each in result.findings if each.severity == "warning"]:
        codes = ", ".join(dict.fromkeys(each.code for each in warnings))
        return f"Warning ({codes}): {warnings[0].message.partition('. ')[0].rstrip('.')}."
    watched = long_time(record.seconds)
    if any(each.evidence.get("check") == "growth" for each in result.findings):
        return f"No verdict on memory growth after {watched}."
    return f"No lasting memory growth in {watched}; a rise under 8 MiB or 1% would not show."


def figures(result: Result, record: Record) -> summary.Rows:
    rows = [("job", result.scenario.target), ("watched for", long_time(record.seconds))]
    if record.end and record.end.status is not None and record.end.status >= 0:
        rows.append(("exit status", str(record.end.status)))
    if record.peak is not None:
        most = counted(max(result.series.memory.processes), "process")
        rows.append(("peak memory", f"{size(record.peak)}; up to {most} at once"))
    if record.steps and result.metrics.step_s is not None:
        steps = counted(record.steps.count, "step")
        rows.append(("step", f"{duration(result.metrics.step_s)} lately; {steps} in all"))
    return rows


def text(result: Result, record: Record, saved: Path | None) -> str:
    like = terminal.console(stderr=True)
    written = io.StringIO()
    out = Console(file=written, force_terminal=like.is_terminal, width=like.width, highlight=False)
    severities = {each.severity for each in result.findings}
    colour = "red" if "error" in severities else "yellow" if "warning" in severities else "green"
    out.print()
    out.print(terminal.plain(headline(result, record), f"bold {colour}"), soft_wrap=True)
    terminal.show_rows(figures(result, record) + [("record", str(saved))] * bool(saved), out)
    if len(result.series.memory.time_s) > 1:
        out.print()
        bars = " .:-=+*#@" if like.options.ascii_only else " ▁▂▃▄▅▆▇█"
        for line in terminal.memory_chart(
            result.series.memory, max(1, min(60, out.width - 16)), bars
        ):
            out.print(terminal.plain(line))
    terminal.show_findings(result.findings[result.status == "failed" :], out)
    return written.getvalue()


def page(result: Result, record: Record) -> bytes:
    from feedbench.report import html  # It loads plotly, which only --html needs.

    memory, steps = result.series.memory, result.series.steps
    sizes = {"whole job": memory.total_bytes, "of which shared": memory.shared_bytes}
    charts = [
        _chart("Memory over time", "MiB", 2**-20, "lines", memory.time_s, sizes),
        html.process_chart(result.series),
        _chart("Step time", "ms", 1000, "markers", steps.time_s, {"step": steps.step_s}),
    ]
    return html.render(
        title=f"feedbench: {result.scenario.target}",
        headline=headline(result, record),
        tables=[figures(result, record)],
        findings=result.findings,
        charts=[chart for chart in charts if chart["traces"]],
    )


def _chart(
    title: str, unit: str, scale: float, mode: str, times: list[float], lines: dict[str, Any]
) -> dict[str, Any]:
    traces = [
        {"name": name, "mode": mode, "x": times, "y": [value * scale for value in values]}
        for name, values in lines.items()
        if values
    ]
    return {"title": title, "x": "seconds", "y": unit, "traces": traces}
