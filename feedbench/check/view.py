"""Show what `check` found, in the terminal and as Markdown for a pull request."""

from collections.abc import Callable

from rich.console import Console

from feedbench.check.outcome import Check, Gate
from feedbench.model.units import counted, duration, size
from feedbench.report import markdown as md
from feedbench.report import summary, terminal

_SHOWN: dict[str, tuple[str, Callable[[float], str]]] = {
    "step_s": ("step time", duration),
    "capacity_samples_per_s": ("time a sample at capacity", lambda rate: duration(1 / rate)),
    "cpu_s_per_sample": ("CPU a sample", duration),
    "peak_memory_bytes": ("peak memory", size),
}
_COLOURS = {"passed": "green", "unclear": "yellow", "regression": "red", "failed": "red"}


def headline(check: Check) -> str:
    if check.findings:
        cause = check.findings[0]
        return f"{check.outcome.title()} ({cause.code}): {cause.message.splitlines()[0]}"
    named = [gate for gate in check.gates if gate.outcome == check.outcome]
    if check.outcome == "passed":
        return f"Passed: {check.target} is within its limits against {check.base}."
    if check.outcome == "regression":
        changes = (f"{_SHOWN[gate.metric][0]} {_change(gate)}" for gate in named)
        return f"Regression in {check.target} against {check.base}: {', '.join(changes)}."
    advice = "It was not measured: run without --epochs, or with more data."
    if any(gate.cost for gate in named):
        advice = "Raise --max-time, or use a quieter host."
    return (
        f"Unclear: {counted(check.pairs, 'pair')} of launches can neither show nor rule out a "
        f"regression in {' or '.join(_SHOWN[gate.metric][0] for gate in named)}. {advice}"
    )


def _change(gate: Gate) -> str:
    if not (cost := gate.cost):
        return "not measured"
    if cost.low is None or cost.high is None:
        return f"{cost.value - 1:+.1%}"
    high = f"{cost.high - 1:+.1%}" if cost.high < 100 else "any"
    return f"{cost.value - 1:+.1%} ({cost.low - 1:+.1%} to {high})"


def _table(check: Check) -> list[list[str]]:
    rows = [["metric", check.base, "working tree", "change", "limit", "outcome"]]
    for gate in check.gates:
        label, show = _SHOWN[gate.metric]
        values = [show(value) if value else "-" for value in (gate.base, gate.working_tree)]
        rows.append([label, *values, _change(gate), f"{gate.limit * 100:+g}%", gate.outcome])
    return rows


def _conditions(check: Check) -> summary.Rows:
    rows = [("base", f"{check.base} ({check.base_commit[:8]})")]
    if check.pairs:
        own = dict(summary.conditions(check.results[check.sides.index("working tree")]))
        rows += [(label, own[label]) for label in ("loader", "device", "host")]
        pairs = counted(check.pairs, "pair")
        rows.append(("intervals", f"95% for all four together, from {pairs} of launches"))
    return rows


def show(check: Check, out: Console) -> None:
    out.print(terminal.plain(headline(check), f"bold {_COLOURS[check.outcome]}"), soft_wrap=True)
    if check.pairs:
        out.print()
        terminal.show_grid(_table(check), out)
    terminal.show_rows(_conditions(check), out)


def as_markdown(check: Check) -> bytes:
    table = md.grid(_table(check)) if check.pairs else ""
    return md.document([f"**{md.escaped(headline(check))}**", table, md.notes(_conditions(check))])
