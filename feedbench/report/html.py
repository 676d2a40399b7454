"""Render an HTML page that needs no network: the shared shell, and the page of one launch."""

from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from feedbench.model.result import Result
from feedbench.report import charts, summary


def result_page(
    result: Result,
    headline: str = "",
    rows: Sequence[tuple[str, str]] = (),
    first_charts: Sequence[charts.Chart] = (),
) -> bytes:
    return render(
        title=f"feedbench: {result.scenario.target}",
        headline=headline or summary.headline(result),
        tables=[rows, summary.figures(result), summary.conditions(result)],
        findings=result.findings,
        drawn=[*first_charts, *charts.of_run(result)],
        rankings=[{"title": "Where a sample's time goes", "rows": summary.stages(result)}]
        * bool(result.stages),
    )


def render(drawn: list[charts.Chart], **content: Any) -> bytes:
    import jinja2  # Not at the top: only --html needs these two.
    from plotly.offline import get_plotlyjs

    source = files("feedbench.report").joinpath("page.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True).from_string(source)
    filled = [chart for chart in drawn if chart["traces"]]
    return template.render(plotly=get_plotlyjs(), charts=filled, **content).encode(errors="replace")
