"""Show a Comparison in the terminal, and as Markdown, CSV or an HTML page."""

import csv
import io
from collections.abc import Callable

from msgspec.structs import astuple
from rich.console import Console

from feedbench.analysis.intervals import CAPACITY
from feedbench.compare import charts
from feedbench.compare.ranking import MEMORY, METRICS
from feedbench.model.comparison import Comparison, Estimate, Standing
from feedbench.model.units import counted, duration
from feedbench.report import html, summary, terminal
from feedbench.report import markdown as md


def by_gpus(comparison: Comparison) -> dict[int, list[Standing]]:
    groups: dict[int, list[Standing]] = {}
    for row in comparison.ranking:
        groups.setdefault(row.gpus, []).append(row)
    return groups


def headline(comparison: Comparison) -> str:
    """Return the fastest and the leanest target at the most GPUs, where a loader matters most."""
    groups = by_gpus(comparison)
    rows = [row for row in groups[max(groups)] if row.speed_rank] if groups else []
    if not rows:
        return "No ranking: no target was measured."
    fastest = rows[0]
    gpus = summary.gpus(comparison.results[fastest.results[0]].scenario)
    parts = [f"Fastest on {gpus}: {_with_ties(fastest, fastest.speed_ties)}"]
    if sized := [row for row in rows if MEMORY in row.metrics]:
        leanest = min(sized, key=lambda row: row.metrics[MEMORY].value)
        parts.append(f"Least memory: {_with_ties(leanest, leanest.memory_ties)}")
    return ". ".join(parts) + "."


def _with_ties(row: Standing, ties: list[str]) -> str:
    return row.target + (f", which cannot be told from {' or '.join(ties)}" if ties else "")


def _spread(found: Estimate | None, show: Callable[[float], str]) -> str:
    if not found:
        return "-"
    if found.low is None or found.high is None:
        return show(found.value)
    return f"{show(found.value)} ({show(found.low)} to {show(found.high)})"


def table(comparison: Comparison, rows: list[Standing]) -> list[list[str]]:
    """Return the cells of one ranking, with the header as the first row."""
    speed = comparison.ranked_on
    ratios = {
        (each.target, each.gpus): each for each in comparison.comparisons if each.metric == speed
    }
    title = "capacity/s" if speed == CAPACITY else "samples/s"
    lines = [["rank", "target", title, "x baseline", "step", "memory", "memory rank", "notes"]]
    for row in rows:
        against = "baseline"
        if ratio := ratios.get((row.target, row.gpus)):
            found = Estimate(ratio.ratio, ratio.low, ratio.high) if ratio.ratio else None
            against = _spread(found, "{:.2f}".format) + (f" {ratio.verdict}" if found else "")
        step = row.metrics.get("step_s")
        speeds = [_spread(row.metrics.get(speed), "{:,.0f}".format), against]
        speeds.append(duration(step.value) if step else "-")
        memories = [_memory(row.metrics.get(MEMORY)), _rank(row.memory_rank, row.memory_ties)]
        rank = _rank(row.speed_rank, row.speed_ties)
        lines.append([rank, row.target, *speeds, *memories, ", ".join(row.notes)])
    return lines if any(row.notes for row in rows) else [line[:-1] for line in lines]


def _memory(found: Estimate | None) -> str:
    return _spread(found, lambda count: f"{count / 2**20:,.0f}") + " MiB" * bool(found)


def _rank(rank: int | None, ties: list[str]) -> str:
    return "-" if rank is None else f"{rank}{'=' if ties else ''}"


def tie_lines(rows: list[Standing]) -> list[str]:
    lines = []
    for position, row in enumerate(rows):
        below = [other.target for other in rows[position + 1 :]]
        for what, ties in (("speed", row.speed_ties), ("memory", row.memory_ties)):
            if tied := [target for target in below if target in ties]:
                others = " or ".join(tied)
                lines.append(f"In {what}, {row.target} cannot be told apart from {others}.")
    return lines


def conditions(comparison: Comparison) -> summary.Rows:
    working = [result for result in comparison.results if result.status == "ok"]
    if not working:
        return []
    launches = max(len(row.results) for row in comparison.ranking)
    first = dict(summary.conditions(working[0]))
    devices = dict.fromkeys(
        f"{each.scenario.device}, {summary.device(each.scenario)}" for each in working
    )
    host = working[0].environment
    return [
        *((label, first[label]) for label in ("workload", "data") if label in first),
        *(("device", device) for device in devices),
        ("host", f"{counted(host.usable_cpus, 'usable core')}, {host.cpu_model}"),
        ("intervals", f"95%, from {counted(launches, 'launch')} of each; --rounds sets how many"),
        ("memory", "the peak of all processes, less their size after imports"),
    ]


def show(comparison: Comparison, out: Console) -> None:
    out.print(terminal.plain(headline(comparison), "bold"), soft_wrap=True)
    for gpus, rows in by_gpus(comparison).items():
        out.print(f"\n{counted(gpus, 'GPU')}")
        terminal.show_grid(table(comparison, rows), out)
        for tie in tie_lines(rows):
            out.print(terminal.plain(tie), soft_wrap=True)
    terminal.show_rows(conditions(comparison), out)
    terminal.show_findings(comparison.findings, out)


def markdown(comparison: Comparison) -> bytes:
    blocks = [f"**{md.escaped(headline(comparison))}**"]
    for gpus, rows in by_gpus(comparison).items():
        grid = md.grid(table(comparison, rows))
        blocks += [f"### {counted(gpus, 'GPU')}", grid, *map(md.escaped, tie_lines(rows))]
    notes = [*conditions(comparison), *((each.code, each.message) for each in comparison.findings)]
    return md.document([*blocks, md.notes(notes)])


def csv_file(comparison: Comparison) -> bytes:
    """Return a CSV with a row for each target and GPU count, in seconds and bytes."""
    file = io.StringIO()
    writer = csv.writer(file)
    header = ["target", "gpus", "status", "launches", "speed_rank", "memory_rank"]
    header += [f"{metric}{end}" for metric in METRICS for end in ("", "_low", "_high")]
    writer.writerow([*header, "device", "step_time", "step_time_source", "notes"])
    for row in comparison.ranking:
        # A spreadsheet would run a cell that starts like a formula.
        target = f"'{row.target}" if row.target.startswith(tuple("=+-@\t\r")) else row.target
        cells = [target, row.gpus, row.status, len(row.results), row.speed_rank, row.memory_rank]
        for metric in METRICS:
            cells += astuple(row.metrics[metric]) if metric in row.metrics else [None] * 3
        scenario = comparison.results[row.results[-1]].scenario
        source = scenario.step_time_source.lstrip("-")
        writer.writerow([*cells, scenario.device, scenario.step_time, source, "; ".join(row.notes)])
    return file.getvalue().encode(errors="replace")


def page(comparison: Comparison) -> bytes:
    groups = by_gpus(comparison)
    rankings = [
        {"title": counted(gpus, "GPU"), "rows": table(comparison, rows), "ties": tie_lines(rows)}
        for gpus, rows in groups.items()
    ]
    return html.render(
        title="feedbench: comparison",
        headline=headline(comparison),
        rankings=rankings,
        tables=[conditions(comparison)],
        findings=comparison.findings,
        drawn=charts.of_comparison(comparison, groups),
    )
