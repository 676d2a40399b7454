"""A Result or a Comparison as one HTML page that needs no network."""

from importlib.resources import files
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs

from feedbench.compare import view
from feedbench.model.comparison import Comparison
from feedbench.model.result import Result
from feedbench.model.units import counted
from feedbench.report import charts, summary


def result_page(result: Result) -> bytes:
    return render(
        title=f"feedbench: {result.scenario.target}",
        headline=summary.headline(result),
        tables=[summary.checks(result), summary.figures(result), summary.conditions(result)],
        findings=result.findings,
        drawn=charts.of_run(result),
    )


def comparison_page(comparison: Comparison) -> bytes:
    groups = view.by_gpus(comparison)
    return render(
        title="feedbench: comparison",
        headline=view.headline(comparison),
        rankings=[
            {
                "title": counted(gpus, "GPU"),
                "rows": view.table(comparison, rows),
                "ties": view.tie_lines(rows),
            }
            for gpus, rows in groups.items()
        ],
        tables=[view.conditions(comparison)],
        findings=comparison.findings,
        drawn=charts.of_comparison(comparison),
    )


def render(drawn: list[charts.Chart], **content: Any) -> bytes:
    source = files("feedbench.report").joinpath("page.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True).from_string(source)
    filled = [chart for chart in drawn if chart["traces"]]
    return template.render(plotly=get_plotlyjs(), charts=filled, **content).encode(errors="replace")
