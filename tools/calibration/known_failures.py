"""The figures and plots of docs/known-failures.md.

The commands are read from the page, so the two cannot differ. Results that `--keep` already has
are used again without a run.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import plotly.graph_objects as go
from PIL import Image

from feedbench.model.result import Result
from tools.calibration.common import FEEDBENCH, MIB, Options, Rows, chromium

COLUMNS = ("Plot", "Run", "Figures")
ROOT = Path(__file__).resolve().parents[2]
PAGE = ROOT / "docs" / "known-failures.md"
COLOURS = ("#D55E00", "#0072B2", "#E69F00", "#009E73", "#CC79A7")
SMOOTHED_STEPS = 8  # Several readers deliver in bursts.


def commands(name: str) -> dict[str, list[str]]:
    """In the section that shows this plot, each `feedbench run` under a comment, its label."""
    [section] = [each for each in PAGE.read_text().split("\n## ") if f"failure-{name}.png" in each]
    found = re.findall(r"^# (.+)\nfeedbench (run .+)$", section.replace("\\\n", ""), re.MULTILINE)
    return {label: shlex.split(words) for label, words in found}


def measure(words: list[str], saved: Path) -> Result:
    if not saved.exists():
        command = [*FEEDBENCH, *words, f"--json={saved}"]
        ended = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        if not saved.exists():  # A failed run still has its result.
            sys.exit(f"feedbench {shlex.join(words)}: {ended.stderr}")
    return Result.load(saved)


def memory_by_samples(result: Result) -> tuple[Any, Any]:
    """From the first batch to the last, since start-up and shut-down deliver nothing."""
    steps, memory = result.series.steps, result.series.memory
    times = np.array(memory.time_s)
    end = steps.time_s[-1] if result.status == "ok" else times[np.argmax(memory.total_bytes)]
    during = (times >= steps.time_s[0]) & (times <= end)
    delivered = np.interp(times[during], steps.time_s, np.cumsum(steps.samples))
    return delivered, np.array(memory.total_bytes)[during] / MIB


def step_by_samples(result: Result) -> tuple[Any, Any]:
    """Without the first step, which holds the start-up."""
    steps = result.series.steps
    means = np.convolve(steps.step_s[1:], np.ones(SMOOTHED_STEPS) / SMOOTHED_STEPS, "valid")
    return np.cumsum(steps.samples)[SMOOTHED_STEPS:], means * 1000


def memory_figures(result: Result) -> str:
    delivered, mib = memory_by_samples(result)
    steps = result.series.steps
    epoch = sum(count for count, at in zip(steps.samples, steps.epoch, strict=True) if at == 0)
    # The first epoch's middle: buffers fill at its start, and empty at its end.
    middle = (delivered > 0.2 * epoch) & (delivered < 0.8 * epoch)
    slope = np.polyfit(delivered[middle], mib[middle], 1)[0] * 1024
    ending = result.findings[0].code if result.status == "failed" else "ok"
    peak = (result.metrics.peak_memory_bytes or 0) / MIB
    return f"{slope:.1f} KiB a sample, peak {peak:,.0f} MiB, {ending} after {sum(steps.samples):,}"


def step_figures(result: Result) -> str:
    steps = np.array(result.series.steps.step_s[1:]) * 1000
    early, late = steps[:10].mean(), steps[-len(steps) // 3 :].mean()
    return f"first ten {early:.1f} ms, last third {late:.1f} ms"


MEMORY = memory_by_samples, memory_figures, "memory of all processes, MiB"
PLOTS = {
    "cache": MEMORY,
    "sorted": MEMORY,
    "parser": MEMORY,
    "buffer": (step_by_samples, step_figures, f"step, ms (mean of {SMOOTHED_STEPS})"),
}


def draw(name: str, results: dict[str, Result], path: Path) -> None:
    line, _, title = PLOTS[name]
    figure = go.Figure()
    for (label, result), colour in zip(results.items(), COLOURS, strict=False):
        x, y = line(result)
        figure.add_scatter(x=x, y=y, name=label, mode="lines", line_color=colour)
        if result.status == "failed":
            cross = {"symbol": "x", "size": 11, "color": colour}
            figure.add_scatter(x=x[-1:], y=y[-1:], mode="markers", marker=cross, showlegend=False)
    figure.update_layout(
        template="simple_white",
        width=760,
        height=340,
        margin={"l": 65, "r": 15, "t": 15, "b": 50},
        legend={"orientation": "h", "y": 1.02, "yanchor": "bottom"},
        xaxis_title="samples delivered",
        yaxis={"title": title, "rangemode": "normal" if name != "buffer" else "tozero"},
    )
    with chromium() as browser:
        page = browser.new_page()
        page.set_content(figure.to_html(config={"staticPlot": True}))
        page.wait_for_selector(".scatterlayer .trace", state="attached")
        page.locator(".plotly-graph-div").screenshot(path=path)
    Image.open(path).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(
        path, optimize=True
    )


def rows(options: Options) -> Rows:
    with options.folder("known-failures") as folder:
        for name, (_, figures, _) in PLOTS.items():
            if not options.wants([name]):
                continue
            results = {}
            for label, words in commands(name).items():
                saved = folder / (re.sub(r"\W+", "-", " ".join(words)) + ".json")
                results[label] = measure(words, saved)
                yield name, label, figures(results[label])
            if options.pictures:
                draw(name, results, options.pictures / f"failure-{name}.png")
