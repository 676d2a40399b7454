"""Each format gives its right result, and says what is wrong with a damaged one."""

import gzip
import json
import os
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from feedbench import UsageError
from feedbench.datasets import fields
from feedbench.datasets.codecs import audio, images, masks, partial_jpeg
from feedbench.datasets.formats import example, tfrecord
from feedbench.datasets.index.detect import open_source
from feedbench.datasets.source import Dataset
from tests.support import stores
from tests.support.stores import COUNT, inspected, labels, picture, records, write_files


@pytest.mark.parametrize(("name", "seed"), [("cmyk.jpg", 3), ("sixteen_bit.png", 8)])
def test_odd_images_keep_their_brightness(untidy, name, seed):
    pixels = images.decode(next(untidy.rglob(name)).read_bytes())
    assert pixels.mean() == pytest.approx(np.asarray(picture(seed)).mean(), abs=6)


def test_links_are_followed_but_not_round_and_round(tmp_path):
    write_files(tmp_path, {"elsewhere/a.jpg": stores.jpeg(0), "data/cat/b.jpg": stores.jpeg(1)})
    (tmp_path / "data/dog").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/cat/loop").symlink_to(tmp_path / "data")
    os.mkfifo(tmp_path / "data/cat/pipe.jpg")
    found = inspected(tmp_path / "data")
    assert (found.samples, found.class_names) == (2, ["cat", "dog"])
    assert "pipe.jpg: expected a regular file" in found.bad_files[0]


def test_a_palette_masks_indices_are_its_classes(tmp_path):
    for index, record in enumerate(records(stores.voc(tmp_path), tmp_path)):
        assert masks.decode(record["mask"])[9, 40] == 1 + 2 + index


def test_coco_boxes_belong_to_their_images(tmp_path):
    found = records(stores.coco(tmp_path) / "annotations/instances_val2017.json", tmp_path)
    assert [len(record["boxes"]) for record in found] == [index % 3 for index in range(COUNT)]
    assert found[1]["boxes"].tolist() == [[0.25, 0.25, 0.375, 0.75]]
    assert found[1]["box_classes"].tolist() == [2]


def test_stereo_and_other_rates_give_the_same_wave(tmp_path):
    for index, record in enumerate(records(stores.audio_folder(tmp_path), tmp_path)):
        decoded = audio.decode(*audio.of(record))
        assert decoded[200:-200] == pytest.approx(stores.wave(index)[200:-200], abs=0.01)


MANIFESTS = {
    "plain.csv": 'wav,text\na.wav,"one, two"\nb.wav,three\n',
    "excel.csv": "\ufeffWav;Text;\r\na.wav;one, two;\r\n;;\r\nb.wav;three;\r\n",
    "titled.csv": 'Export of 3 May\n\nid, wav, text\n1, a.wav, "one, two"\n2, .\\b.wav, three',
    "voice.tsv": 'client\tpath\tsentence\nx\ta.wav\tone, two\n"y\tb.wav\tthree\n',
    "bare.txt": "a.wav|one, two\nb.wav|three\n",
    "brain.csv": 'ID,wav,wrd\n1,$data_root/a.wav,"one, two"\n2,$data_root/b.wav,three\n',
    "nemo.json": '{"audio_filepath": "a.wav", "text": "one, two"}\n\n'
    '{"audio_filepath": "b.wav", "text": "three", "duration": 9}\n',
    "units.csv": 'wav,duration,text\n,s,\na.wav,1,"one, two"\nb.wav,2,three\n',
    "vits.txt": "a.wav|7|one, two\nb.wav|8|three\n",
    "kaldi.txt": "a.wav one, two\nb.wav three\n",
    "metadata.csv": "a|one, two|one, two\nb|three|three\n",
    "brain.json": '{"1": {"wav": "{root}/a.wav", "wrd": "one, two"}, '
    '"2": {"wav": "{root}/b.wav", "wrd": "three"}}',
    "wide.tsv": "wav\ttext\na.wav\tone, two\nb.wav\tthree\n".encode("utf-16"),
}


@pytest.mark.parametrize("name", MANIFESTS)
def test_a_manifest_as_people_save_it(tmp_path, name):
    clips = {"clips/a.wav": stores.clip(0), "clips/b.wav": stores.clip(1)}
    found = records(write_files(tmp_path, clips | {name: MANIFESTS[name]}) / name, tmp_path)
    assert [record["text"] for record in found] == [b"one, two", b"three"]
    assert [record["audio"] for record in found] == list(clips.values())


def test_a_manifests_offset_and_duration_cut_the_clip(tmp_path):
    row = json.dumps({"audio_filepath": "a.wav", "offset": 0.1, "duration": 0.25})
    write_files(tmp_path, {"a.wav": stores.clip(1), "m.jsonl": row})
    assert inspected(tmp_path / "m.jsonl").audio_s == 0.25


def test_a_missing_shard_is_reported(tmp_path):
    pattern = stores.tfrecords(tmp_path)
    (tmp_path / "train-00000-of-00003").unlink()
    found = inspected(pattern)
    assert (found.samples, found.missing_shards) == (7, [f"{tmp_path}/train-00000-of-00003"])
    stores.tars(tmp_path)
    assert inspected(tmp_path / "shard-{000..002}.tgz").missing_shards == [
        f"{tmp_path}/shard-002.tgz"
    ]


@pytest.mark.slow
def test_gzip_records_of_another_kind_are_counted_and_refused(command, tmp_path):
    tfrecord.write(tmp_path / "rows", [example.serialise({"fare": 1.5, "company": b"x"})] * 5)
    (tmp_path / "rows").write_bytes(gzip.compress((tmp_path / "rows").read_bytes()))
    assert inspected(tmp_path / "rows").samples == 5
    done = command("run", "fast", "--workload", "detect", "--data", tmp_path / "rows")
    assert done.status == 2
    assert "has: company, fare" in done.output


def cut(path, keep):
    path.write_bytes(path.read_bytes()[:keep])


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[500] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("store", "file", "harm", "words"),
    [
        (stores.tfrecords, "train-00002-of-00003", lambda p: cut(p, -9), "truncated in record 6"),
        (stores.tfrecords, "train-00002-of-00003", flip_a_byte, "record 0: expected a TFRecord"),
        (stores.tfrecords, "train-00002-of-00003", lambda p: p.write_text("<html>" * 9), "header"),
        (stores.tars, "shard-001.tgz", lambda p: cut(p, 3000), "expected a whole"),
        (stores.audio_folder, "yes/1.wav", lambda p: cut(p, 3000), "truncated"),
        (stores.audio_manifest, "yes/1.wav", os.remove, "No such file"),
        (stores.coco, "val2017/3.jpg", os.remove, "No such file"),
        (stores.npz_events, "3.npz", lambda p: cut(p, 300), "expected a whole npz"),
        (stores.voc, "SegmentationClass/2007_1.png", lambda p: picture(0).save(p), "in colour"),
        (
            stores.voc,
            "SegmentationClass/2007_1.png",
            lambda p: p.write_bytes(stores.mask(0, 8, 8)),
            "(8, 8)",
        ),
    ],
)
def test_a_damaged_part_is_named_and_the_rest_is_read(tmp_path, store, file, harm, words):
    path = store(tmp_path)
    harm(tmp_path / file)
    found = inspected(path)
    assert 0 < found.samples < COUNT
    assert any(file in fault and words in fault for fault in found.bad_files), found.bad_files


@pytest.mark.parametrize(
    ("store", "file"),
    [
        (stores.lmdb_images, "data.mdb"),
        (stores.hdf5_images, "data.h5"),
        (stores.npz_images, "mnist.npz"),
        (stores.coco, "annotations/instances_val2017.json"),
    ],
)
def test_a_truncated_store_is_refused_by_name(tmp_path, store, file):
    path = store(tmp_path)
    cut(tmp_path / file, (tmp_path / file).stat().st_size // 2)
    with pytest.raises(UsageError, match=f"{file}: expected"):
        inspected(path)


def test_a_pickle_that_names_code_is_not_run(tmp_path):
    stores.write_lmdb(tmp_path, {"0": pickle.dumps(os.getcwd)})
    assert "it would run posix.getcwd" in inspected(tmp_path).bad_files[0]


@pytest.mark.slow
def test_tensorflow_reads_our_records_and_we_read_its(tmp_path):
    tfrecord.write(
        tmp_path / "ours", [example.serialise({"image": b"abc", "label": 7, "w": [0.5]})]
    )
    script = """
import tensorflow as tf
[record] = tf.data.TFRecordDataset("ours")
with tf.io.TFRecordWriter("theirs", "GZIP") as writer:
    parsed = tf.train.Example.FromString(record.numpy())
    parsed.features.feature["label"].int64_list.value[0] += 1
    writer.write(parsed.SerializeToString())
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    [record] = records(tmp_path / "theirs", tmp_path)
    assert (record["image"], fields.label_of(record)) == (b"abc", 8)


@pytest.mark.parametrize(
    "options", [{}, {"subsampling": 0}, {"progressive": True}, {"restart_marker_rows": 1}]
)
@pytest.mark.parametrize("rows", [1, 15, 16, 17, 32, 63, 64])
def test_a_partial_decode_gives_the_same_pixels(tmp_path, options, rows):
    picture(0).save(tmp_path / "a.jpg", **options)
    encoded = (tmp_path / "a.jpg").read_bytes()
    top = partial_jpeg.decode_top(encoded, 64, 96, rows)
    assert np.array_equal(top[:rows], images.decode(encoded)[:rows])
    assert len(top) == (64 if options.keys() - {"subsampling"} else min(64, rows + 2))


def test_a_saved_index_is_mapped_and_never_copied(tmp_path):
    (root := tmp_path / "data").mkdir()
    for index in range(20_000):
        (root / f"{index:08}.jpg").touch()
    Dataset(open_source(str(root), tmp_path)).save(tmp_path / "index")
    assert sum(file.stat().st_size for file in (tmp_path / "index").iterdir()) < 30 * 20_000
    tracemalloc.start()
    loaded = Dataset.load(tmp_path / "index")
    allocated = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert allocated < 50_000
    assert len(pickle.dumps(loaded)) < 1000
    assert loaded.source.locate(19_999).endswith("00019999.jpg")


@pytest.mark.parametrize(("cells", "wanted"), [("7,2,", [7, 2, -1]), ("dog,cat,dog", [1, 0, 1])])
def test_a_manifests_labels_do_not_depend_on_its_order(tmp_path, cells, wanted):
    rows = "".join(f"a,{cell}\n" for cell in cells.split(","))
    write_files(tmp_path, {"train/a.jpg": stores.jpeg(0), "train.csv": f"id,breed\n{rows}"})
    assert labels(tmp_path / "train.csv", tmp_path) == wanted


def test_malformed_rows_are_named_by_line(tmp_path):
    files = {
        "wide.csv": "wav,text\na.wav,hi\na.wav,hi, you\n",
        "open.csv": 'wav,text\na.wav,"hi\na.wav,x\n',
    }
    write_files(tmp_path, files | {"a.wav": stores.clip(0)})
    assert "line 3: expected 2 cells" in inspected(tmp_path / "wide.csv").bad_files[0]
    with pytest.raises(UsageError, match="quotes to pair up from line 2"):
        inspected(tmp_path / "open.csv")


def test_a_jpeg_that_lost_its_middle_is_bad_even_if_partly_decoded():
    whole = stores.jpeg(0)
    holed = whole[: len(whole) // 2] + whole[-2:]
    for decode in (images.decode, lambda data: partial_jpeg.decode_top(data, 64, 96, 55)):
        with pytest.raises(ValueError, match="damaged"):
            decode(holed)


def test_tar_members_with_numbered_names_and_null_json(tmp_path):
    members = {f"cat.{index}.jpg": stores.jpeg(index) for index in range(2)}
    members |= {"cat.0.json": b'{"label": 4, "width": null}', "cat.1.json": b'{"label": {"a": 1}}'}
    assert labels(stores.write_tar(tmp_path / "a.tar", members), tmp_path) == [4, -1]


@pytest.mark.parametrize(
    ("arrays", "wanted"),
    [
        ({"images": np.zeros((3, 784), "u1"), "labels": [4, 5, 6]}, [4, 5, 6]),
        ({"audio": np.ones((2, 800), "f4"), "label": [4, 5]}, [4, 5]),
        ({"arr_0": np.zeros((2, 8, 8), "u1"), "arr_1": np.eye(3)[[2, 1]]}, [2, 1]),
        (
            {"x": np.zeros((2, 8, 8), "u1"), "y": [[7, 9], [8, 9]], "notes": np.array([{}])},
            [-1, -1],
        ),
    ],
)
def test_array_layouts(tmp_path, arrays, wanted):
    np.savez(tmp_path / "a.npz", **arrays)
    assert inspected(tmp_path / "a.npz").samples == len(wanted)
    assert labels(tmp_path / "a.npz", tmp_path) == wanted


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"images": np.zeros((6, 8, 8), "u1"), "labels": np.zeros(5)}, "labels has 5 rows"),
        ({"coords": np.ones((100, 3)), "offsets": [0, 30, 60]}, "must rise from 0 to 100"),
    ],
)
def test_arrays_that_disagree_are_refused(tmp_path, arrays, words):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(UsageError, match=words):
        inspected(tmp_path / "a.npz")


@pytest.mark.parametrize("box", [[10, 20, 30, 40], [0.5, 0.5, 0.2, 0.2]])
def test_boxes_in_other_units_are_bad(box):
    with pytest.raises(ValueError, match="expected top, left, bottom and right"):
        fields.boxes_of({"boxes": [box]})
