"""Parquet and Arrow."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from feedbench import UsageError
from feedbench.datasets.formats.columnar import groups
from feedbench.datasets.index.detect import open_source
from feedbench.datasets.stores.link import Link
from tests.support import stores
from tests.support.stores import COUNT, inspected, jpeg, records

SECOND = "train-00001-of-00002.parquet"


@pytest.mark.parametrize("store", [stores.parquet_images, stores.arrow_images])
def test_rows_keep_their_images_labels_and_class_names(tmp_path, store):
    found = records(store(tmp_path), tmp_path)
    assert [(each["image"], each["label"]) for each in found] == [
        (jpeg(index), index % 2) for index in range(COUNT)
    ]
    assert inspected(tmp_path).class_names == ["cat", "dog"]


@pytest.mark.slow
def test_what_hugging_face_writes(tmp_path):
    stores.write_files(tmp_path, {f"{index}.jpg": jpeg(index) for index in range(3)})
    script = """
from datasets import ClassLabel, Dataset, Features, Image
rows = {"image": [{"bytes": open(f"{at}.jpg", "rb").read()} for at in range(3)], "label": [1, 0, 1]}
rows = Dataset.from_dict(rows, Features(image=Image(), label=ClassLabel(names=["cat", "dog"])))
rows.save_to_disk("arrow", num_shards=2)
rows.to_parquet("a.parquet")
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    for path in (tmp_path / "arrow", tmp_path / "a.parquet"):
        found = [(each["image"], each["label"]) for each in records(path, tmp_path)]
        assert found == [(jpeg(0), 1), (jpeg(1), 0), (jpeg(2), 1)]
        assert inspected(path).class_names == ["cat", "dog"]


def test_a_file_with_no_footer_gets_its_cause(tmp_path):
    path = stores.parquet_images(tmp_path) / SECOND
    path.write_bytes(path.read_bytes()[:-20])
    found = inspected(tmp_path)
    assert found.samples == 5
    assert SECOND in found.bad_files[0] and "no footer" in found.bad_files[0]
    with pytest.raises(UsageError, match=f"{SECOND}: .* no footer"):
        inspected(path)


def test_a_cut_arrow_file_is_refused_by_name(tmp_path):
    [path] = stores.arrow_images(tmp_path).glob("*.arrow")
    path.write_bytes(path.read_bytes()[:-900])
    with pytest.raises(UsageError, match=r"\.arrow: .* cut short"):
        inspected(tmp_path)


def test_a_missing_shard_is_said(tmp_path):
    (stores.parquet_images(tmp_path) / SECOND).unlink()
    assert inspected(tmp_path).missing_shards == [str(tmp_path / SECOND)]


def test_a_row_that_holds_only_a_path_is_named(tmp_path):
    images = [{"bytes": jpeg(0), "path": None}, {"bytes": None, "path": "/home/anna/1.jpg"}]
    pq.write_table(pa.table({"image": images}), tmp_path / "a.parquet")
    [fault] = inspected(tmp_path).bad_files
    assert "a.parquet, row 1" in fault and "only the path /home/anna/1.jpg" in fault


def peak_of(function):
    """The most that Python and Arrow held at once, at most."""
    pool, usual = pa.proxy_memory_pool(pa.system_memory_pool()), pa.default_memory_pool()
    POOLS.append(pool)
    pa.set_memory_pool(pool)
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1] + pool.max_memory()
    finally:
        tracemalloc.stop()
        pa.set_memory_pool(usual)


POOLS = []  # A pool must outlive every buffer that it gave out.


@pytest.mark.parametrize("keeps_schema", [False, True])
@pytest.mark.parametrize("length", [200_000, 5_000_000])
def test_a_small_file_that_decodes_to_gigabytes_is_refused(tmp_path, keeps_schema, length):
    texts = pa.DictionaryArray.from_arrays(np.zeros(2**31 // length, "i4"), ["a" * length])
    pq.write_table(pa.table({"text": texts}), tmp_path / "a.parquet", store_schema=keeps_schema)
    found, peak = peak_of(lambda: inspected(tmp_path))
    assert "row 0: expected a row group of at most 1 GiB" in found.bad_files[0]
    assert peak < 300 * 2**20


def test_values_that_repeat_are_held_once(tmp_path):
    texts = pa.DictionaryArray.from_arrays(np.zeros(3000, "i4"), ["a" * 200_000])
    pq.write_table(pa.table({"text": texts}), tmp_path / "a.parquet", store_schema=False)
    found, peak = peak_of(lambda: records(tmp_path, tmp_path))
    assert [len(each["document"]) for each in found] == [200_000] * 3000
    assert peak < 200 * 2**20


def test_a_run_of_numbers_counts_at_its_decoded_size(tmp_path):
    ids = pa.ListArray.from_arrays(np.arange(101) * 1000, np.zeros(100_000, "i8"))
    pq.write_table(pa.table({"input_ids": ids}), tmp_path / "a.parquet")
    assert (tmp_path / "a.parquet").stat().st_size < 10_000
    assert open_source(str(tmp_path), tmp_path).blocks().sizes.tolist() == [800_000]


def test_part_of_a_row_group_is_read_across_its_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(groups, "_MOST_BATCH_ROWS", 4)
    pq.write_table(pa.table({"input_ids": [[row] for row in range(30)]}), tmp_path / "a.parquet")
    source = open_source(str(tmp_path), tmp_path)
    for first, stop in ((0, 30), (5, 6), (3, 18), (8, 12), (29, 30)):
        read = source.fetch(first, stop, Link())
        assert [read(row)["document"][0] for row in range(first, stop)] == [*range(first, stop)]
