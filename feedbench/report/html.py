"""Render an HTML page that needs no network: the shared shell, and the page of one launch."""

import re
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from feedbench.model.credentials import redacted
from feedbench.model.result import Result
from feedbench.report import charts, summary

_CODE = re.compile(r"(?<!`)`([^`\n]+)`(?!`)")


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
        rankings=stage_table(result),
    )


def stage_table(result: Result) -> list[dict[str, Any]]:
    """Return the stages as the `rankings` of a page."""
    table = {"title": "Where a sample's time goes", "rows": summary.stages(result)}
    return [table] if result.stages else []


def render(drawn: list[charts.Chart], **content: Any) -> bytes:
    import jinja2  # Not at the top: only --html needs these two.
    from plotly.offline import get_plotlyjs

    source, style, script = (
        files("feedbench.report").joinpath(f"page.{kind}").read_text(encoding="utf-8")
        for kind in ("html", "css", "js")
    )
    environment = jinja2.Environment(autoescape=True, finalize=redacted)
    environment.filters["split_at_code"] = _CODE.split  # Every second part was in backticks.
    filled = [redacted(charts.coloured(chart)) for chart in drawn if chart["traces"]]
    page = environment.from_string(source).render(
        plotly=get_plotlyjs(), style=style, script=script, charts=filled, **content
    )
    return page.encode(errors="replace")
