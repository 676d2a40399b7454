"""What ff203a9 stored opens whole. Nothing here starts a run or imports a framework."""

import json

import pytest

import feedbench

from ..test_released_files import MAPPINGS, matches, with_findings, without_additions

CODES = """
host-busy suspended instrument-limit assumed-step store-error epoch-length weak-shuffle oom-group
slowest-stage slow-samples replaceable not-enough changes-data not-tunable out-of-time no-culprit
uncommitted-changes script-error no-loader
""".split()
KEYED = {*MAPPINGS, "changes", "ranges", "overrides"}


def assert_attributes(record, stored, where):
    """Every stored field is an attribute, or a key where the release had a dict."""
    if isinstance(stored, dict):
        keyed = where[-1] in KEYED or {"evidence", "frameworks"} & set(where)
        for key, value in stored.items():
            assert_attributes(record[key] if keyed else getattr(record, key), value, (*where, key))
    elif isinstance(stored, list):
        for now, then in zip(record, stored, strict=True):
            assert_attributes(now, then, (*where, "[]"))
    else:
        assert record == stored, where


@pytest.mark.parametrize("name", ["profile", "tune", "script", "forecast", "storage"])
def test_a_stored_file_opens_and_is_saved_again_whole(name, written, tmp_path):
    record = feedbench.Tuning if name == "tune" else feedbench.Result
    path = written / f"json/{name}.json"
    content, opened = json.loads(path.read_text()), record.load(path)
    assert_attributes(opened, content, (name,))
    assert without_additions(json.loads(json.dumps(opened.to_dict())), content) == content
    opened.save(tmp_path / "again.json")
    assert record.load(str(tmp_path / "again.json")) == opened


def test_a_tuning_that_cannot_be_read_is_a_usage_error(tmp_path):
    (tmp_path / "half.json").write_text('{"schema": 1')
    for path in (tmp_path / "half.json", tmp_path / "absent.json"):
        with pytest.raises(feedbench.UsageError):
            feedbench.Tuning.load(path)


def test_the_new_codes_open_as_plain_strings(stored, tmp_path):
    codes = [finding.code for finding in with_findings(CODES, stored, tmp_path).findings]
    assert codes == [f"{code}" for code in codes] == CODES


@pytest.fixture
def saved(written):
    """A state from mid-epoch, and the batches that each rank then gave."""
    return json.loads((written / "fastloader.json").read_text())


@pytest.mark.parametrize("rank", [0, 1])
def test_a_stored_state_finishes_its_epoch_with_the_same_batches(rank, saved, user):
    loader = feedbench.FastLoader(**saved["arguments"], rank=rank)
    loader.load_state_dict(saved["state"])
    loader.set_epoch(saved["state"]["epoch"])
    for batch, expected in zip(loader, saved["rest"][rank], strict=True):
        assert matches(batch, expected)


@pytest.mark.parametrize("name", ["batch_size", "seed", "world_size", "samples"])
def test_a_stored_state_is_refused_by_another_loader(name, saved, user):
    other = saved["arguments"] | {name: saved["arguments"][name] * 2}
    with pytest.raises(feedbench.UsageError):
        feedbench.FastLoader(**other, rank=0).load_state_dict(saved["state"])
