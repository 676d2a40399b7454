"""What a release wrote opens whole in every later one."""

import json

import pytest
from conftest import ROOT

from feedbench.comparison import Check, Comparison
from feedbench.history.results import read_runs
from feedbench.records.history import Dashboard
from feedbench.records.inspection import Inspection
from feedbench.records.snapshot import Snapshot
from feedbench.result import Result
from feedbench.stored import encode

FIXTURES = ROOT / "tests/fixtures"
TYPES = {
    "run": Result,
    "diagnose": Result,
    "watch": Result,
    "compare": Comparison,
    "check": Check,
    "doctor": Snapshot,
    "inspect": Inspection,
    "dashboard": Dashboard,
}
SAMPLES = sorted(FIXTURES.glob("*-schema-*.json"))


def without_additions(now, stored):
    """A later release may add fields at any depth."""
    if isinstance(now, dict) and isinstance(stored, dict):
        return {key: without_additions(now[key], stored[key]) for key in now if key in stored}
    if isinstance(now, list) and isinstance(stored, list):
        return [without_additions(*pair) for pair in zip(now, stored, strict=True)]
    return now


def test_each_kind_of_file_has_a_sample():
    assert {json.loads(path.read_text())["kind"] for path in SAMPLES} == TYPES.keys()


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_a_stored_file_loses_nothing_when_opened(path):
    stored = json.loads(path.read_text())
    opened = json.loads(encode(TYPES[stored["kind"]].load(path)))
    assert without_additions(opened, stored) == stored


def test_the_files_beside_an_asv_result_open_whole():
    folder = FIXTURES / "asv-sidecars-1"
    [run], notes = read_runs(folder)
    [launches], [packages] = folder.glob("*/*.launches"), folder.glob("*/*.packages")
    stored = [json.loads(line)[1:] for line in launches.read_text().splitlines()]
    opened = [
        [cell.benchmark, cell.reader, cell.gpus, *launch]
        for cell, reading in run.readings.items()
        for launch in reading.by_launch
    ]
    assert not notes
    assert stored and sorted(opened) == sorted(stored)
    assert run.packages == dict(line.split("==") for line in packages.read_text().split())
