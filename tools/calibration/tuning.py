"""The choice of `tune` against the best of a full grid, and against loadtune's if it is here."""

import importlib.util
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import feedbench
from feedbench.commands.tune.budget import Budget
from feedbench.commands.tune.trials import Trials, as_text
from feedbench.experiment.knobs import Settings
from feedbench.measure.launcher import Launcher
from feedbench.measure.resolve import resolve
from feedbench.model.progress import no_progress
from feedbench.model.units import size
from tools.calibration.common import Options, Rows, judged
from tools.calibration.decode import real_photos

COLUMNS = (
    "Loader",
    "Tuner",
    "Its choice",
    "Of the grid's best speed",
    "Peak",
    "Time, of the grid's",
)
LOADERS = Path(__file__).with_name("tuning_loaders.py")
_WITH_TORCH = "torchvision_local", "torch_remote", "torch_stalls", "hugging_face"
_ROUNDS = 2
_LOADTUNE = """
import sys, time, torch, loadtune
sys.path.insert(0, {folder!r})
import tuning_loaders

def step(model, optimizer, batch, device):
    time.sleep({step_s})
    return torch.zeros(())

def get_workload():
    return loadtune.Workload(
        "case", lambda: tuning_loaders.{name}({data!r}).dataset, lambda: torch.nn.Linear(1, 1),
        step, lambda model: torch.optim.SGD(model.parameters(), 0.1), tuning_loaders.BATCH,
    )

if __name__ == "__main__":
    import json
    from loadtune.workload import load_workload
    best = loadtune.tune(load_workload(__file__), steps=30, verbose=False).best
    print(json.dumps(vars(best.knobs if best else loadtune.Knobs())))
"""


@contextmanager
def photo_folder(options: Options) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as scratch:
        for index, photo in enumerate(real_photos(options)):
            Path(scratch, f"{index}.jpg").write_bytes(photo.content)
        yield scratch


def rows(options: Options) -> Rows:
    with photo_folder(options) as data:
        for name in (*_WITH_TORCH, "paddle_remote", "tf_remote"):
            yield from compared(name, data)


def _step_s(name: str) -> float:
    # At the others' step, the local JPEGs are fed with no workers, and any choice would pass.
    return 0.02 if name == "torchvision_local" else 0.04


def compared(name: str, data: str) -> Rows:
    given = {"data": data, "step_time": _step_s(name)}
    began = time.monotonic()
    best = feedbench.tune(f"{LOADERS}:{name}", **given).best
    assert best
    choices = {"tune": (best.changes, time.monotonic() - began)}
    if name in _WITH_TORCH and importlib.util.find_spec("loadtune"):
        began = time.monotonic()
        choices["loadtune"] = _of_loadtune(name, data), time.monotonic() - began
    with Launcher() as launcher:
        trials, began = Trials(launcher, Budget(10**6), no_progress, lambda: None), time.monotonic()
        trials.start(resolve(f"{LOADERS}:{name}", given))
        for cell in _grid(name):
            if changes := trials.knobs.changed({}, cell):
                trials.run(changes)
        choices["grid"] = (
            max(trials.all, key=lambda each: each.speed).changes,
            time.monotonic() - began,
        )
        # The best of many noisy cells is flattered, so each choice is measured again.
        distinct = {as_text(changes): changes for changes, _ in choices.values()}
        again: dict[str, list[Any]] = {text: [] for text in distinct}
        for _, (text, changes) in itertools.product(range(_ROUNDS), distinct.items()):
            again[text].append(trials.run(changes, confirms=True))
    speeds = {text: statistics.fmean(each.speed for each in own) for text, own in again.items()}
    top, grid_s = speeds[as_text(choices["grid"][0])], choices["grid"][1]
    for tuner, (changes, seconds) in choices.items():
        text, is_ours = as_text(changes), tuner == "tune"
        speed, spent = speeds[text] / top, seconds / grid_s
        yield (
            name,
            tuner,
            text or "no change",
            judged(f"{speed:.0%}", speed >= 0.95 or not is_ours),
            size(again[text][0].peak),
            judged(f"{seconds:.0f} s, {spent:.0%}", spent <= 0.25 or not is_ours),
        )


def _grid(name: str) -> Iterator[Settings]:
    axes: dict[str, Any] = {
        "num_workers": (1, 2, 4, 8, 16),
        "prefetch_factor": (1, 2, 4),
        "persistent_workers": (False, True),
    }
    if name == "tf_remote":
        axes = {
            "threading.private_threadpool_size": (None, 4, 8, 16, 32),
            "autotune.cpu_budget": (None, 8, 32),
            "threading.max_intra_op_parallelism": (None, 1),
        }
    for values in itertools.product(*axes.values()):
        yield dict(zip(axes, values, strict=True))


def _of_loadtune(name: str, data: str) -> Settings:
    with tempfile.TemporaryDirectory() as scratch:
        script = Path(scratch, "workload.py")
        script.write_text(
            _LOADTUNE.format(folder=str(LOADERS.parent), step_s=_step_s(name), name=name, data=data)
        )
        printed = subprocess.check_output([sys.executable, script], cwd=scratch, text=True)
    knobs = json.loads(printed.splitlines()[-1])
    names = "num_workers", "prefetch_factor", "persistent_workers"
    return {key: knobs[key] for key in names if knobs[key] or key == "num_workers"}
