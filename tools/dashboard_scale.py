"""How long the dashboard takes to build and to open, for 1,000 commits of 200 series.

Usage: python -m tools.dashboard_scale [FOLDER_TO_KEEP]
"""

import functools
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from tools.constructed_history import ConstructedHistory

COMMITS, SLOWER, UPGRADE, LARGER, FASTER = 1000, 300, 500, 640, 850
READERS = ("tfdata", "torch", "paddle", "fast", "grain")
TIMINGS = ("track_seconds_per_sample", "track_cpu_per_sample")
STAGES = {
    "changes, filters and table": "#readers td",
    "first chart": "#history .main-svg",
    "every chart": "body[data-drawn]",
}
# Timed in the page, from the start of navigation: the driver is slow to notice on a busy page.
WATCH = f"""
window.seen = {{}};
new MutationObserver(() => {{
  for (const [stage, selector] of Object.entries({json.dumps(STAGES)}))
    if (!seen[stage] && document.querySelector(selector)) seen[stage] = performance.now() / 1000;
}}).observe(document, {{ childList: true, subtree: true, attributeFilter: ["data-drawn"] }});
"""


def factor(commit: int, track: str, reader: str, gpus: int) -> float:
    if track == "track_peak_memory":
        added = 0.4 * (commit >= LARGER and reader == "paddle")
        return gpus * (0.6 + 0.2 * READERS.index(reader) + added)
    if track not in TIMINGS:
        return 1
    steps = [(SLOWER, "torch", 1.25), (UPGRADE, "tfdata", 1.3), (FASTER, "fast", 0.7)]
    moved = next((by for at, who, by in steps if commit >= at and who == reader), 1)
    return moved * (1.5 - 0.25 * READERS.index(reader))


def measure(root: Path) -> None:
    subjects = [f"Change number {number}" for number in range(COMMITS)]
    history = ConstructedHistory(root, subjects, ("Classify", "Segment"), READERS, (1, 2, 4, 8))
    for commit in range(COMMITS):
        version = "2.22.0" if commit >= UPGRADE else "2.21.0"
        history.measure(commit, functools.partial(factor, commit), tensorflow=version)
    command = [sys.executable, "-m", "feedbench", "dashboard", "--json", "changes.json"]
    started = time.perf_counter()
    subprocess.run(command, cwd=root, check=True, stdout=subprocess.DEVNULL)
    page = root / "html/dashboard.html"
    print(f"built in {time.perf_counter() - started:.1f} s, {page.stat().st_size >> 20} MiB")
    changes = json.loads((root / "changes.json").read_text())["changes"]
    named = sorted(change["commit"]["position"] for change in changes)
    print(f"named commits {named}; planted {[SLOWER, UPGRADE, LARGER, FASTER]}")
    visit(page)


def visit(page: Path) -> None:
    """Three times, each with an empty cache. The first shares the cores with Chromium's start."""
    requests, errors = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(3):
            tab = browser.new_page()
            tab.on("request", lambda request: requests.append(request.url))
            tab.on("console", lambda message: errors.append(message.text))
            tab.on("pageerror", lambda error: errors.append(error.message))
            tab.add_init_script(WATCH)
            tab.goto(page.as_uri())
            tab.wait_for_function(f"Object.keys(seen).length === {len(STAGES)}", polling=500)
            print("; ".join(f"{name}: {at:.1f} s" for name, at in tab.evaluate("seen").items()))
            tab.close()
    others = set(requests) - {page.as_uri()}
    print(f"{len(others)} requests beyond the page, {len(errors)} console messages")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(sys.argv[1] if sys.argv[1:] else scratch).absolute())


if __name__ == "__main__":
    main()
