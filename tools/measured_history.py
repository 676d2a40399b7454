"""Measure a staged history of a real DataLoader, and photograph its dashboard for the docs."""

import argparse
import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from tools.calibration.projects import Project, source_of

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


def measure(made: Project) -> Path:
    source = source_of("torch")
    for subject, edit in _EDITS.items():
        made.commit(subject, source := source.replace(*edit))
    made.asv("run", "--interleave-rounds", "--attribute=rounds=3", "ALL").check_returncode()
    made.asv("publish").check_returncode()
    return made.root / ".asv/html/dashboard.html"


def photograph(page: Path, picture: Path) -> None:
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": 1200, "height": 1400})
        tab.goto(page.as_uri())
        tab.wait_for_timeout(3000)  # The charts are drawn one by one.
        below = tab.evaluate("document.querySelector('#result').offsetTop")
        whole = {"x": 0, "y": 0, "width": 1200, "height": below}
        tab.screenshot(path=picture, full_page=True, clip=whole)  # type: ignore[arg-type]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.measured_history", description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder with a folder of JPEGs for each class")
    parser.add_argument("picture", type=Path, help="the PNG to write")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        page = measure(Project(Path(folder, "training"), args.photos.resolve()))
        photograph(page, args.picture)


if __name__ == "__main__":
    main()
