"""Runs one framework's readers in a process of its own, and writes what they delivered.

Usage: reader_probe.py CASES.json OUT.json. Frameworks are kept apart, as they are in a real run.
"""

import faulthandler
import importlib
import json
import sys
import tempfile
import traceback
from pathlib import Path

import numpy as np

from feedbench.measure.protocol import Assignment
from feedbench.measure.rank.loader import LoaderFunction
from feedbench.measure.resolve import resolve
from feedbench.pipelines.staging import StagedData
from feedbench.pipelines.task import Task
from feedbench.pipelines.workloads.pictures import SCALE


def row_of(batch, row):
    """One sample of a batch, without its padding."""
    if "coords" in batch:
        own = batch["coords"][:, 0] == row
        return {"coords": batch["coords"][own, 1:], "features": batch["features"][own]}
    sample = {name: values[row] for name, values in batch.items() if name != "id"}
    if "attention_mask" in sample:
        is_token = sample.pop("attention_mask") == 1
        assert not any(values[~is_token].any() for values in sample.values())
        return {name: values[is_token] for name, values in sample.items()}
    for name in ("spectrogram", "text") if "text" in batch else ():
        length = sample.pop(f"{name}_length")
        assert not sample[name][length:].any()
        sample[name] = sample[name][:length]
    return sample


def note_errors(errors, got, wanted):
    assert got.keys() == wanted.keys()
    for name, values in got.items():
        assert values.shape == np.shape(wanted[name]), name
        assert values.dtype == np.asarray(wanted[name]).dtype, name
        scale = SCALE if name == "image" and values.dtype != np.uint8 else 1
        error = np.abs(values.astype(float) - wanted[name]) / scale
        before = errors.get(name, (0, 0))
        mean = error.mean() if error.size else 0
        errors[name] = max(before[0], mean), max(before[1], error.max(initial=0))


def probe(case, scratch):
    scenario = resolve(case["target"], case["options"])
    staged = StagedData(scenario, scenario.data, scratch)
    assert not [finding for finding in staged.findings if finding.severity == "error"]
    arguments = (
        scenario.settings
        | staged.workload_settings
        | {
            "storage": scenario.storage,
            "data": str(scratch / "index"),
            "samples": scenario.samples or len(staged.dataset),
            "workload": scenario.workload,
            "batch_size": scenario.batch_size,
            "workers": scenario.workers,
            "seed": 3,
        }
    )
    staged.lay_out(scenario, arguments, 0, lambda progress: None)
    module = importlib.import_module(scenario.module)
    ids, errors = [[], []], {}
    for rank in range(scenario.gpus):
        assignment = Assignment(scenario, rank, arguments, {}, "")
        loader, task = (
            LoaderFunction(module.build, assignment),
            Task.staged(rank, scenario.gpus, arguments),
        )
        for epoch in (0, 1):
            ids[epoch].append([])
            for delivered in loader.epoch(epoch):
                batch = {name: np.asarray(values) for name, values in delivered.items()}
                ids[epoch][rank].append(batch["id"].tolist())
                # The reference is slow, and a sample's arithmetic is the same on every rank.
                checked = (
                    batch["id"].tolist() if rank >= scenario.gpus - 2 and epoch == rank % 2 else []
                )
                for row, sample in enumerate(checked):
                    draws = task.draws(epoch, sample)
                    if scenario.reader == "tfdata":
                        draws = module.random_draws(task, epoch, sample).numpy().tolist()
                    decoded = task.dataset.apply(task.workload.decode, sample)
                    note_errors(errors, row_of(batch, row), task.workload.reference(decoded, draws))
    return {"ids": ids, "errors": errors, "samples": arguments["samples"]}


if __name__ == "__main__":
    faulthandler.enable()
    outcomes = {}
    for name, case in json.loads(Path(sys.argv[1]).read_text()).items():
        print(name, flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            try:
                outcomes[name] = probe(case, Path(scratch))
            except Exception:
                outcomes[name] = {"raised": traceback.format_exc()}
    Path(sys.argv[2]).write_text(json.dumps(outcomes))
