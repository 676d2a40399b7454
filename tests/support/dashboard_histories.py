"""Constructed histories that the dashboard's tests share."""

import math
import shutil

from tests.support.paths import ROOT
from tools.constructed_history import ConstructedHistory

MARKUP = '</script><img src=x onerror="console.error(1)"> & <b>[red]{{ 7*7 }}'
READERS = ("torch", "tfdata", "<i>loader</i>.py:build")
# The first format of a `.needs` file: three launches of one cell, and one of another.
NEEDS = ROOT / "tests/history/stored/first.needs"


def add_profile(result, name):
    """Put a real DataLoader's `.stages` file, in its first format, beside a result of torch."""
    stored = (NEEDS.parent / f"{name}.stages").read_text()
    renamed = stored.replace('"loader.Loader", "loader.py:build"', '"suite.Classify", "torch"')
    result.with_suffix(".stages").write_text(renamed)


def eventful(root):
    """Commit 4 slows torch, an upgrade at 8 enlarges tfdata, and other results are imperfect."""
    subjects = [MARKUP if at == 4 else f"Change {at}" for at in range(12)]
    history = ConstructedHistory(root, subjects, ("Classify", "Speech"), READERS, (1, 4, 8), "Zoë")
    history.git("remote", "add", "origin", "https://me:secret@github.com/team/training.git")

    def measure(at, upgraded):
        def factor(track, reader, gpus):
            if reader == READERS[2] and at in (0, 6):
                return None if at else math.nan
            if track == "track_peak_memory":
                return gpus * (1.5 if upgraded and reader == "tfdata" else 1)
            return 1.5 if at >= 4 and reader == "torch" and track.endswith("per_sample") else 1

        version = "2.22.0" if upgraded else "2.21.0"
        path = history.measure(at, factor, launches=1 if at == 10 else 5, tensorflow=version)
        path.with_suffix(".packages").write_text(f"NumPy=={1 + upgraded}.0\nsix==1.17\n")
        add_profile(path, "blended" if at >= 4 else "first")
        if at == 11:
            shutil.copy(NEEDS, path.with_suffix(".needs"))

    for at in range(9):
        measure(at, False)
    for at in range(8, 12):
        measure(at, True)
    history.measure("f" * 40, lambda *_: 3, tensorflow="2.22.0")
    history.measure(2, lambda *_: 5, machine={"machine": "laptop"})
    return history
