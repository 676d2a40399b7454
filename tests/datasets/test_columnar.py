"""Parquet and Arrow."""

import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from feedbench import UsageError
from tests.support import stores
from tests.support.stores import COUNT, inspected, jpeg, records, warnings_of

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


def test_missing_shards_and_other_splits_are_said(tmp_path):
    (stores.parquet_images(tmp_path) / SECOND).rename(tmp_path / "test-00000-of-00001.parquet")
    found = inspected(tmp_path)
    assert found.missing_shards == [str(tmp_path / SECOND)]
    assert "test and train are read as one" in warnings_of(found)


def test_a_row_that_holds_only_a_path_is_named(tmp_path):
    images = [{"bytes": jpeg(0), "path": None}, {"bytes": None, "path": "/home/anna/1.jpg"}]
    pq.write_table(pa.table({"image": images}), tmp_path / "a.parquet")
    [fault] = inspected(tmp_path).bad_files
    assert "a.parquet, row 1" in fault and "only the path /home/anna/1.jpg" in fault
