"""The workload that a run takes from its data."""

import numpy as np
import pytest

from feedbench import UsageError
from feedbench.commands.compare.entry import plan
from feedbench.measure.resolve import resolve
from tests.support import stores
from tests.support.paths import LOADERS


def chosen(data, target="fast", **options):
    return resolve(target, {"data": str(data), **options}).workload


@pytest.mark.parametrize("store", stores.STORES)
def test_a_run_takes_a_workload_that_inspect_names(tmp_path, store):
    _, workloads = stores.STORES[store]
    workload = chosen(data := store(tmp_path))
    assert workload == ("classify" if "classify" in workloads else workloads[0])
    assert workload in stores.inspected(data).workloads


def test_a_workload_that_is_named_stays(tmp_path):
    data = stores.yolo(tmp_path)
    assert chosen(data, workload="classify") == chosen(data, "fast:workload=classify") == "classify"


def test_data_that_fits_several_gets_the_choices(tmp_path):
    arrays = {"image": np.zeros((8, 8, 3), "u1"), "mask": np.zeros((8, 8), "u1")}
    np.savez(tmp_path / "a.npz", boxes=[[1, 1, 4, 4]], **arrays)
    with pytest.raises(UsageError, match=r"fits segment and detect\. Choose one with --workload"):
        chosen(tmp_path)


def test_data_that_fits_none_gets_its_keys(tmp_path):
    path = stores.write_files(tmp_path, {"a.jsonl": '{"question": "a", "answer": "b"}'}) / "a.jsonl"
    with pytest.raises(UsageError, match=r"question, answer.*--field text=KEY"):
        chosen(path)
    assert chosen(path, field="text=question") == "text"


def test_a_comparison_gives_every_loader_the_same_workload(tmp_path):
    targets = "fast", f"{LOADERS}/plain.py:streams"
    cells = plan(targets, {"data": str(stores.yolo(tmp_path))}).cells
    assert {scenario.workload for scenario, _ in cells.values()} == {"detect"}


@pytest.mark.slow
def test_the_result_has_the_workload_and_the_split(command, tmp_path):
    done = command("run", "fast", "--data", stores.yolo(tmp_path), "--epochs=1", "--step-time=0")
    assert done.result["scenario"]["workload"] == "detect"
    assert done.result["environment"]["storage"]["split"] == "train"
