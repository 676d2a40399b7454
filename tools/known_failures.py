"""Runs the commands in docs/known-failures.md, prints their figures and draws that page's plots.

Usage: python tools/known_failures.py [--results FOLDER] [cache] [sorted] [parser] [buffer]

The commands are read from the page, so the two cannot differ. Results that are already in FOLDER
are drawn again without a run. Drawing takes playwright and Chromium.
"""

import argparse
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import plotly.graph_objects as go
from PIL import Image
from playwright.sync_api import sync_playwright

from feedbench.model.result import Result

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "known-failures.md"
COLOURS = ("#D55E00", "#0072B2", "#E69F00", "#009E73", "#CC79A7")
MIB = 2**20
SMOOTHED_STEPS = 8  # Several readers deliver in bursts.


def commands(name: str) -> dict[str, list[str]]:
    """In the section that shows this plot, each `feedbench run` under a comment, its label."""
    [section] = [each for each in PAGE.read_text().split("\n## ") if f"failure-{name}.png" in each]
    found = re.findall(r"^# (.+)\nfeedbench (run .+)$", section.replace("\\\n", ""), re.MULTILINE)
    return {label: shlex.split(words) for label, words in found}


def measure(words: list[str], saved: Path) -> Result:
    if not saved.exists():
        command = [sys.executable, "-m", "feedbench", *words, f"--json={saved}"]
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
    return (
        f"{slope:.1f} KiB a sample | peak {peak:,.0f} MiB | {ending} after {sum(steps.samples):,}"
    )


def step_figures(result: Result) -> str:
    steps = np.array(result.series.steps.step_s[1:]) * 1000
    early, late = steps[:10].mean(), steps[-len(steps) // 3 :].mean()
    return f"first ten {early:.1f} ms | last third {late:.1f} ms"


MEMORY = memory_by_samples, memory_figures, "memory of all processes, MiB"
PLOTS = {
    "cache": MEMORY,
    "sorted": MEMORY,
    "parser": MEMORY,
    "buffer": (step_by_samples, step_figures, f"step, ms (mean of {SMOOTHED_STEPS})"),
}


def draw(name: str, results: dict[str, Result]) -> None:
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
    path = PAGE.with_name(f"failure-{name}.png")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_content(figure.to_html(config={"staticPlot": True}))
        page.wait_for_selector(".scatterlayer .trace", state="attached")
        page.locator(".plotly-graph-div").screenshot(path=path)
    Image.open(path).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(
        path, optimize=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--results", type=Path, metavar="FOLDER")
    parser.add_argument("names", nargs="*")
    args = parser.parse_args()
    if unknown := set(args.names) - set(PLOTS):
        parser.error(f"there is no plot {unknown.pop()!r}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(args.results or scratch).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        for name in args.names or PLOTS:
            results = {}
            for label, words in commands(name).items():
                saved = folder / (re.sub(r"\W+", "-", " ".join(words)) + ".json")
                results[label] = result = measure(words, saved)
                print(f"{name} | {label} | {PLOTS[name][1](result)}", flush=True)
            print(f"on {result.environment.usable_cpus:g} cores of {result.environment.cpu_model}")
            draw(name, results)


if __name__ == "__main__":
    main()
