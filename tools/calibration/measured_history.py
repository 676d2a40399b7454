"""Measure a staged history of a real DataLoader, and photograph its dashboard for the docs."""

import json
import subprocess
import tempfile
from pathlib import Path

from tools.calibration.common import FEEDBENCH, Options, Rows, Unavailable, chromium
from tools.calibration.projects import Project, source_of

COLUMNS = ("Commit that is named", "Verdict", "After over before")
_HOLD = "photos.held = [Image.open(path).convert('RGB') for path, _ in photos.samples]"
_EDITS = {
    "Add the loader": ("", ""),
    "Log the learning rate": ("", ""),
    "Use ImageNet's mean": ("[0.5] * 3", "[0.485, 0.456, 0.406]"),
    "Blend a second photo into half of the samples": ("BLENDED = 0.0", "BLENDED = 0.5"),
    "Save a checkpoint each epoch": ("", ""),
    "Use ImageNet's deviation": ("[0.25] * 3", "[0.229, 0.224, 0.225]"),
    "Keep decoded photos for previews": ("    return DataL", f"    {_HOLD}\n    return DataL"),
    "Warm up for five epochs": ("", ""),
    "Report top-5 accuracy": ("", ""),
}


def measure(made: Project, rounds: int) -> Path:
    source = source_of("torch")
    for subject, edit in _EDITS.items():
        made.commit(subject, source := source.replace(*edit))
    made.asv("run", "--interleave-rounds", f"--attribute=rounds={rounds}", "ALL").check_returncode()
    made.asv("publish").check_returncode()
    return made.root / ".asv/html/dashboard.html"


def photograph(page: Path, picture: Path) -> None:
    with chromium() as browser:
        tab = browser.new_page(viewport={"width": 1200, "height": 1400})
        tab.goto(page.as_uri())
        tab.wait_for_timeout(3000)  # The charts are drawn one by one.
        below = tab.evaluate("document.querySelector('#result').offsetTop")
        whole = {"x": 0, "y": 0, "width": 1200, "height": below}
        tab.screenshot(path=picture, full_page=True, clip=whole)


def rows(options: Options) -> Rows:
    if not options.photos:
        raise Unavailable("give --photos, with a folder of JPEGs for each class")
    with tempfile.TemporaryDirectory() as folder:
        made = Project(Path(folder, "training"), options.photos.resolve())
        page = measure(made, min(options.trials, 3))
        if options.pictures:
            photograph(page, options.pictures / "dashboard.png")
        listing = [*FEEDBENCH, "dashboard", "--json=changes.json"]
        subprocess.run(listing, cwd=made.root, check=True, capture_output=True)
        for change in json.loads((made.root / "changes.json").read_text())["changes"]:
            ratios = (f"{each['metric']} {each['ratio']:.2f}" for each in change["effects"])
            yield change["commit"]["subject"], change["verdict"], ", ".join(ratios)
