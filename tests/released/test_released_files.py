"""Stored results and caches open whole. Nothing here starts a run or imports a framework."""

import hashlib
import json
import os
import shutil

import numpy as np
import pytest

import feedbench

CODES = """
input-bound straggler oversubscribed epoch-stall epoch-too-short unsteady assumed-batch-size
unequal-work bad-file missing-shard data-layout pixels-differ prepared-data pinning leak
cache-growth memory-growth allocator-retention copy-on-write batch-growth descriptor-leak duplicates
padding missing frozen-order repeated-augmentation shm-low memory-low time-shares hot-functions
step-shift still-running not-checked no-baseline slowed-step stand-in-model replicas-differ
cpu-fallback device-error environment-changed no-gpu no-framework overlapping-installs
broken-requirement broken-framework loader-error step-error worker-died out-of-memory shm-full
disk-full hang uneven-ranks host-lost interrupted supervisor-died
""".split()
MAPPINGS = "settings variables frameworks packages windows evidence".split()


def assert_attributes(record, stored, where):
    """Every stored field is an attribute, or a key where the release had a dict."""
    if isinstance(stored, dict):
        keyed = where[-1] in MAPPINGS or {"evidence", "frameworks"} & set(where)
        keyed = keyed or (where[-1] == "metrics" and "ranking" in where)
        for key, value in stored.items():
            assert_attributes(record[key] if keyed else getattr(record, key), value, (*where, key))
    elif isinstance(stored, list):
        for now, then in zip(record, stored, strict=True):
            assert_attributes(now, then, (*where, "[]"))
    else:
        assert record == stored, where


def without_additions(now, stored):
    if isinstance(now, dict) and isinstance(stored, dict):
        return {key: without_additions(now[key], stored[key]) for key in now if key in stored}
    if isinstance(now, list) and isinstance(stored, list):
        return [without_additions(*pair) for pair in zip(now, stored, strict=True)]
    return now


@pytest.mark.parametrize("folder", ["json", "json/earlier"])
@pytest.mark.parametrize("kind", ["run", "diagnose", "watch", "compare"])
def test_a_stored_file_opens_and_is_saved_again_whole(kind, folder, stored, tmp_path):
    record = feedbench.Comparison if kind == "compare" else feedbench.Result
    path = stored / folder / f"{kind}.json"
    content, opened = json.loads(path.read_text()), record.load(path)
    assert_attributes(opened, content, (kind,))
    assert without_additions(opened.to_dict(), content) == content
    opened.save(str(tmp_path / "again.json"))
    assert json.loads((tmp_path / "again.json").read_text()) == opened.to_dict()
    assert record.load(str(tmp_path / "again.json")) == opened


def with_findings(codes, stored, tmp_path, **fields):
    content = json.loads((stored / "json/run.json").read_text()) | fields
    content["findings"] = [
        {"code": code, "severity": "warning", "message": "", "evidence": {}} for code in codes
    ]
    (tmp_path / "run.json").write_text(json.dumps(content))
    return feedbench.Result.load(tmp_path / "run.json")


def test_codes_are_plain_strings_to_their_users(stored, tmp_path):
    result = with_findings(CODES, stored, tmp_path)
    codes = [finding.code for finding in result.findings]
    assert codes == CODES
    assert set(codes) == set(CODES)
    assert [str(code) for code in codes] == [f"{code}" for code in codes] == CODES
    assert " ".join(codes) == " ".join(CODES)
    assert json.dumps(codes) == json.dumps(CODES)
    assert [finding["code"] for finding in result.to_dict()["findings"]] == CODES
    assert f"{result.status} {result.findings[0].severity} {result.kind}" == "ok warning run"


def test_a_file_with_a_later_releases_code_and_field_opens(stored, tmp_path):
    result = with_findings(["a-later-code"], stored, tmp_path, a_later_field=1)
    assert result.findings[0].code == "a-later-code"


@pytest.mark.parametrize("name", ["Result", "Comparison"])
def test_a_file_that_cannot_be_read_is_a_usage_error(name, tmp_path):
    (tmp_path / "half.json").write_text('{"schema": 1')
    for path in (tmp_path / "half.json", tmp_path / "absent.json"):
        with pytest.raises(feedbench.UsageError):
            getattr(feedbench, name).load(path)


def released_name(key, data):
    """The release names a cache by its sources' paths and ctimes, which no fixture can keep."""
    family, state = hashlib.sha256(key["prefix"].encode()), hashlib.sha256()
    for path in (data / name for name in key["files"]):
        family.update(os.fsencode(path) + b"\0")
        status = path.stat()
        state.update(b"%d %d %d\0" % (status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return f"{family.hexdigest()[:20]}-{state.hexdigest()[:20]}"


def files_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path: (path.stat().st_ino, path.stat().st_ctime_ns) for path in files}


def matches(batch, expected):
    """Each field's type, shape and some values. Pixels may be a level apart in another OpenCV."""
    return all(
        (batch[name].dtype.name, [*batch[name].shape]) == (field["dtype"], field["shape"])
        and np.allclose(batch[name].ravel()[field["at"]], field["values"], rtol=0, atol=0.03)
        for name, field in expected.items()
    )


@pytest.mark.parametrize("workload", ["classify", "segment", "detect", "speech", "voxels"])
def test_a_decoded_cache_is_reused_and_gives_the_same_batches(workload, user):
    """The cache was made from other content than `data` has, so a rebuilt one cannot match."""
    user.restore(f"decoded/{workload}")
    key, expected = (
        json.loads((user.folder / name).read_text()) for name in ("key.json", "batch.json")
    )
    data = user.folder / "data"
    shutil.copytree("cache", user.cache / "decoded" / released_name(key, data))
    before = files_in(user.cache)
    [cached] = feedbench.FastLoader(data, workload=workload, cache="decoded")
    assert files_in(user.cache) == before
    assert matches(cached, expected)
    [uncached] = feedbench.FastLoader(data, workload=workload)
    assert not matches(uncached, expected)
