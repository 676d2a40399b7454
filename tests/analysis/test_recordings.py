"""Analysis of real launches of the tests' loaders, with no process.

A file in `recordings/` has the launch's Result on its first line, and then what its probes wrote.
Those that are only about memory have had their deliveries removed.
"""

import gzip
import json
from pathlib import Path

import msgspec
import pytest

from feedbench import Result
from feedbench.analysis import stages
from feedbench.commands.diagnose.data import DataDiagnosis
from feedbench.commands.diagnose.trends import MemoryTrends
from feedbench.model.recording import Recording, RecordSet
from feedbench.model.records import NEXT, Delivery
from feedbench.probes.probe import Recorder, recorded


def stored(name):
    content = gzip.decompress((Path(__file__).parent / f"recordings/{name}.jsonl.gz").read_bytes())
    result, _, records = content.partition(b"\n")
    return Recording(msgspec.convert(json.loads(result), Result), [records])


def data_faults(name):
    return {each.code for each in DataDiagnosis(stored(name), None).findings()}


def test_a_healthy_loader_has_no_growth_and_no_fault():
    trends = MemoryTrends(stored("healthy"))
    assert trends.can_fit and not data_faults("healthy")
    assert not any([trends.in_warm_epochs(), trends.across_epochs(), trends.descriptors()])


def test_a_leak_grows_in_every_epoch_and_a_cache_only_in_the_first():
    leak, cache = MemoryTrends(stored("leak")), MemoryTrends(stored("cache"))
    assert leak.in_warm_epochs() == ("main", pytest.approx(1080, rel=0.1), True)
    assert cache.in_first_epoch().rate == pytest.approx(30_000, rel=0.1)
    assert cache.in_warm_epochs() is None


def test_a_descriptor_for_each_batch():
    recording = stored("descriptors")
    role, a_sample = MemoryTrends(recording).descriptors()
    assert (role, a_sample * recording.result.scenario.batch_size) == (
        "main",
        pytest.approx(1, rel=0.1),
    )


@pytest.mark.parametrize(
    ("name", "code"), [("unsharded", "duplicates"), ("same_draws", "repeated-augmentation")]
)
def test_faults_in_the_data(name, code):
    assert code in data_faults(name)


def test_a_scripts_stages_have_their_known_costs():
    recording = stored("stages")
    found = {each.name: each for each in stages.of_launch(recording).stages}
    assert found["Warp"].cpu_s_per_sample == pytest.approx(0.004, rel=0.02)
    assert found["Fetch"].wait_s_per_sample == pytest.approx(0.002, rel=0.1)
    assert (recording.loader.kind, recording.loader.workers) == ("torch.DataLoader", 1)


def test_workers_that_recorded_nothing_give_no_stages_rather_than_wrong_ones():
    recording = stored("stages")
    taker = next(task.pid for task in recording.tasks if task.track == NEXT)
    recording.tasks = [task for task in recording.tasks if task.pid == taker]
    assert stages.of_launch(recording).stages == []
    assert "does not see" in stages.not_timed(recording).message


def test_records_come_back_whole_past_a_line_that_was_cut(tmp_path):
    written = Delivery(0, 2, ["é\udcff", 2**70], 9, {"x": [2**63, 0]}, ["x"], [4, 5])
    Recorder(tmp_path, rank=3).write(written)
    [content] = recorded(tmp_path)
    records = RecordSet([content + content[:20], content])
    assert (records.of(Delivery, 3), records.of(Delivery)) == ([written] * 2, [])
