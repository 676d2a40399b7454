"""How long the dashboard of 200 series takes to build and to open."""

import functools
import json
import statistics
from pathlib import Path

from tools.calibration.common import FEEDBENCH, MIB, Options, Rows, chromium, judged, spent_on
from tools.constructed_history import ConstructedHistory

# Where each change is planted, as a share of the history.
SLOWER, UPGRADE, LARGER, FASTER = PLANTED = 0.3, 0.5, 0.64, 0.85
READERS = ("tfdata", "torch", "paddle", "fast", "grain")
TIMINGS = ("track_seconds_per_sample", "track_cpu_per_sample")
STAGES = {
    "changes, filters and table": "#readers td",
    "first chart": "#history .main-svg",
    "every chart": "body[data-drawn]",
}
COLUMNS = (
    *("Commits", "Build, s", "Page, MiB", "Planted changes named"),
    *(f"To {stage}, s" for stage in STAGES),
    *("Other requests", "Console messages"),
)
# Timed in the page, from the start of navigation: the driver is slow to notice on a busy page.
WATCH = f"""
window.seen = {{}};
new MutationObserver(() => {{
  for (const [stage, selector] of Object.entries({json.dumps(STAGES)}))
    if (!seen[stage] && document.querySelector(selector)) seen[stage] = performance.now() / 1000;
}}).observe(document, {{ childList: true, subtree: true, attributeFilter: ["data-drawn"] }});
"""


def rows(options: Options) -> Rows:
    for commits in (100, 1000):
        if not options.wants([f"{commits} commits"]):
            continue
        with options.folder(f"dashboard-{commits}") as root:
            history = empty_history(root, commits)
            for commit in range(commits):
                share = commit / commits
                version = "2.22.0" if share >= UPGRADE else "2.21.0"
                history.measure(commit, functools.partial(_factor, share), tensorflow=version)
            built = spent_on(*FEEDBENCH, "dashboard", "--json=changes.json", cwd=root)
            changes = json.loads((root / "changes.json").read_text())["changes"]
            named = sorted(change["commit"]["position"] for change in changes)
            planted = [round(share * commits) for share in PLANTED]
            page = root / "html/dashboard.html"
            yield (
                *(f"{commits:,}", f"{built.seconds:.1f}", f"{page.stat().st_size / MIB:.0f}"),
                judged(f"{named} of {planted}", named == planted),
                *_visits(page),
            )


def empty_history(root: Path, commits: int) -> ConstructedHistory:
    subjects = [f"Change number {number}" for number in range(commits)]
    return ConstructedHistory(root, subjects, ("Classify", "Segment"), READERS, (1, 2, 4, 8))


def _factor(share: float, track: str, reader: str, gpus: int) -> float:
    if track == "track_peak_memory":
        added = 0.4 if share >= LARGER and reader == "paddle" else 0
        return gpus * (0.6 + 0.2 * READERS.index(reader) + added)
    if track not in TIMINGS:
        return 1
    steps = [(SLOWER, "torch", 1.25), (UPGRADE, "tfdata", 1.3), (FASTER, "fast", 0.7)]
    moved = next((by for at, who, by in steps if share >= at and who == reader), 1)
    return moved * (1.5 - 0.25 * READERS.index(reader))


def _visits(page: Path) -> list[str]:
    """Take the median of three, since the first shares the cores with Chromium's start."""
    requests, errors, seen = [], [], []
    with chromium() as browser:
        for _ in range(3):
            tab = browser.new_page()  # Each has an empty cache.
            tab.on("request", lambda request: requests.append(request.url))
            tab.on("console", lambda message: errors.append(message.text))
            tab.on("pageerror", lambda error: errors.append(error.message))
            tab.add_init_script(WATCH)
            tab.goto(page.as_uri())
            tab.wait_for_function(f"Object.keys(seen).length === {len(STAGES)}", polling=500)
            seen.append(tab.evaluate("seen"))
            tab.close()
    times = [f"{statistics.median(each[stage] for each in seen):.1f}" for stage in STAGES]
    return [*times, str(len(set(requests) - {page.as_uri()})), str(len(errors))]
