"""Datasets as they are really laid out: each is read right, or the doubt is said."""

import io
import json
import pickle
import tarfile

import h5py
import lmdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import feedbench
from feedbench import UsageError
from feedbench.commands.inspect.entry import inspect
from feedbench.datasets.codecs import images, masks
from feedbench.datasets.formats import example, tfrecord
from feedbench.model.progress import Progress
from feedbench.report import terminal
from tests.support import stores
from tests.support.stores import inspected, jpeg, labels, records, warnings_of, write_files


def coco_file(root, annotations, categories=({"id": 1, "name": "cat"},), size=(96, 64)):
    listed = [{"id": 1, "file_name": "a.jpg", "width": size[0], "height": size[1]}]
    content = {"images": listed, "annotations": annotations, "categories": categories}
    return write_files(root, {"a.jpg": jpeg(0), "coco.json": json.dumps(content)}) / "coco.json"


def box(*sides):
    return {"image_id": 1, "bbox": sides, "category_id": 1}


@pytest.mark.parametrize(
    ("size", "sides", "words"),
    [
        ((64, 96), (10, 70, 20, 20), "a.jpg is 96 x 64, not 64 x 96. The sides are swapped"),
        ((192, 128), (10, 70, 20, 20), "a.jpg is 96 x 64, not 192 x 128. Its boxes are scaled"),
        ((96, 64), (10, 50, 20, 40), "reach outside their image"),
    ],
)
def test_coco_sizes_and_boxes_that_do_not_fit_the_pixels(tmp_path, size, sides, words):
    said = warnings_of(inspected(coco_file(tmp_path, [box(*sides)], size=size)))
    assert words in said and str(tmp_path / "a.jpg") in said


def test_a_box_that_overhangs_by_a_pixel_is_usual(tmp_path):
    assert warnings_of(inspected(coco_file(tmp_path, [box(0, 0, 97, 65)]))) == ""


def test_a_panoptic_files_segments_are_its_boxes(tmp_path):
    segments = [{"bbox": [24, 16, 48, 8], "category_id": 1, "iscrowd": at} for at in (0, 0, 1)]
    path = coco_file(tmp_path, [{"image_id": 1, "file_name": "a.png", "segments_info": segments}])
    assert records(path, tmp_path)[0]["boxes"].tolist() == [[0.25, 0.25, 0.375, 0.75]] * 2


def test_coco_with_no_box_is_warned_of(tmp_path):
    assert "coco.json holds no box" in warnings_of(inspected(coco_file(tmp_path, [])))


@pytest.mark.parametrize("name", [float("nan"), None])
def test_one_nameless_class_does_not_refuse_the_file(tmp_path, name):
    categories = [{"id": 1, "name": "cat"}, {"id": 7, "name": name}]
    found = inspected(coco_file(tmp_path, [box(1, 1, 9, 9), box(1, name, 9, 9)], categories))
    assert (found.boxes, found.class_names) == (1, ["cat", "7"])
    assert "Category 7" in warnings_of(found) and "no usable bbox" in warnings_of(found)


def tar_of(root, names):
    """Each image differs, and each label is its member's place."""
    with tarfile.open(root / "a.tar", "w") as tar:
        for at, name in enumerate(names):
            content = jpeg(at) if name.endswith(".jpg") else b"%d" % at
            (member := tarfile.TarInfo(name)).size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return root / "a.tar"


DOTTED = [f"photo.v{at}.{suffix}" for at in range(4) for suffix in ("jpg", "cls")]
TWO_VIEWS = [f"{at}.{suffix}" for at in range(4) for suffix in ("0.jpg", "1.jpg", "cls")]
RECURRING = [f"{at % 2}.{suffix}" for at in range(4) for suffix in ("jpg", "cls")]


@pytest.mark.parametrize(
    ("names", "wanted", "words"),
    [
        (DOTTED, [1, 3, 5, 7], "Dots in names such as photo.v0.jpg"),
        (DOTTED[::2], [-1] * 4, "fold several samples into one"),
        (TWO_VIEWS, [2, 5, 8, 11], "0.jpg is read, and 1.jpg is left out"),
        (RECURRING, [1, 3, 5, 7], None),
    ],
)
def test_a_tars_members_make_four_samples(tmp_path, names, wanted, words):
    said = warnings_of(inspected(path := tar_of(tmp_path, names)))
    assert labels(path, tmp_path) == wanted
    assert (words in said and "a.tar" in said) if words else not said


@pytest.mark.slow
@pytest.mark.parametrize("names", [TWO_VIEWS, RECURRING])
def test_the_webdataset_library_groups_them_alike(tmp_path, names):
    import webdataset

    path = tar_of(tmp_path, names)
    theirs = [int(each["cls"]) for each in webdataset.WebDataset(str(path), shardshuffle=False)]
    assert labels(path, tmp_path) == theirs


def test_field_chooses_among_a_samples_images(tmp_path):
    found = records(tar_of(tmp_path, TWO_VIEWS), tmp_path, image="1.jpg")
    assert [record["image"] for record in found] == [jpeg(at) for at in (1, 4, 7, 10)]


@pytest.mark.parametrize("suffix", ["pth", "image.pyd", "avif"])
def test_an_unsupported_encoding_is_not_called_a_bad_file(tmp_path, suffix):
    with pytest.raises(UsageError, match=r"a\.tar, sample 0 .* does not support .* may be sound"):
        inspected(tar_of(tmp_path, [f"0.{suffix}", "0.cls"]))


def with_masks(root, arrays, image="images/{}.png", mask="masks/{}.png"):
    for at, array in enumerate(arrays):
        files = {image: stores.picture(at), mask: Image.fromarray(array)}
        write_files(root, {k.format(at): stores.encoded(v, "PNG") for k, v in files.items()})
    return root


def halves(left, right, dtype=np.uint8):
    return np.array([[left] * 48 + [right] * 48] * 64, dtype)


RED, SKY = (128, 0, 0), (128, 128, 128)
CAMVID = {"image": "train/{}.png", "mask": "train_labels/{}_L.png"}


@pytest.mark.parametrize(
    ("arrays", "names", "wanted", "words"),
    [
        ([halves(1, 2, "u2"), halves(255, 847, "u2")], {}, [(1, 2), (255, 847)], "above 255"),
        ([halves(0, 255), halves(255, 255)], {}, [(0, 1), (1, 1)], "only 0 and 255"),
        ([halves(0, 255), halves(3, 255)], {}, [(0, 255), (3, 255)], None),
        ([halves(SKY, RED), halves(RED, RED)], CAMVID, [(1, 0), (0, 0)], "2 colours"),
    ],
    ids=["16 bits", "0 and 255", "255 is ignored", "CamVid"],
)
def test_masks_give_their_class_ids(tmp_path, arrays, names, wanted, words):
    found = inspected(root := with_masks(tmp_path / "data", arrays, **names))
    assert (found.format, found.samples, found.bad_files) == ("image-and-mask-folders", 2, [])
    ids = [masks.decode_pair(record)[1] for record in records(root, tmp_path)]
    assert [(each[0, 0], each[0, -1]) for each in ids] == wanted
    said = warnings_of(found)
    assert (words in said and str(root) in said) if words else not said


def test_wide_ids_reach_the_batch_and_are_padded_apart(tmp_path):
    with pytest.warns(match="above 255"):
        root = with_masks(tmp_path, [halves(255, 847, "u2")])
        [batch] = feedbench.FastLoader(root, workload="segment")
    assert set(np.unique(batch["mask"])) == {-1, 255, 847}


def test_photos_named_left_and_right_are_not_camvids(tmp_path):
    names = [f"eye/{at}{side}.png" for at in range(4) for side in ("_L", "_R")]
    found = inspected(write_files(tmp_path, dict.fromkeys([*names, "eye/0.png"], jpeg(0))))
    assert (found.format, found.samples) == ("image-folder", 9)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("train.list", "a.wav|anna|EN|one two\nb.wav|anna|EN|three four\n"),
        ("train.lst", "1 a.wav 100.0 one two\n2 b.wav 600.0 three four\n"),
        ("wav.scp", "utt1 a.wav\nutt2 b.wav\n"),
        ("root.csv", "wav,wrd\n{data_root}/a.wav,one two\n{data_root}/b.wav,three four\n"),
        ("folder.csv", "wav,wrd\n$data_folder/a.wav,one two\n$data_folder/b.wav,three four\n"),
        ("moved.csv", "wav,wrd\n/home/anna/a.wav,one two\n/home/anna/b.wav,three four\n"),
    ],
)
def test_a_manifest_far_from_its_files_needs_data_root(tmp_path, name, content):
    clips = {"a.wav": stores.clip(0), "b.wav": stores.clip(1)}
    far = write_files(tmp_path / "disk/corpus", clips)
    path = write_files(tmp_path / "recipe/lists", {name: content}) / name
    with pytest.raises(UsageError, match="--data-root DIR"):
        inspected(path)
    found = records(path, tmp_path, root=far)
    assert [record["audio"] for record in found] == [*clips.values()]
    assert name == "wav.scp" or [each["text"] for each in found] == [b"one two", b"three four"]


@pytest.mark.parametrize(
    ("header", "cells", "words"),
    [
        ("start,stop", "0.1,0.35", None),
        ("start_time,end_time", "0.1,0.35", None),
        ("start_ms,end_ms", "100,350", None),
        ("start,stop", "800,2800", "read as frames"),
        ("start,end,duration", "100,350,0.25", "read as milliseconds"),
    ],
)
def test_start_and_stop_cut_a_clip_in_their_own_unit(tmp_path, header, cells, words):
    files = {"a.wav": stores.clip(1, rate=8000), "m.csv": f"wav,{header}\na.wav,{cells}\n"}
    found = inspected(write_files(tmp_path, files) / "m.csv")
    assert found.audio_s == pytest.approx(0.25)
    assert (words in warnings_of(found)) if words else not warnings_of(found)


def in_records(root, rows):
    tfrecord.write(root / "a.tfrecord", map(example.serialise, rows))


def in_lmdb(root, rows):
    stores.write_lmdb(root, {str(at): pickle.dumps(row) for at, row in enumerate(rows)})


def in_parquet(root, rows):
    pq.write_table(pa.Table.from_pylist(rows), root / "a.parquet")


def in_tar(root, rows):
    members = {f"{at}.{key}": value for at, row in enumerate(rows) for key, value in row.items()}
    stores.write_tar(root / "a.tar", members)


def columns(rows):
    image, label = rows[0]
    pixels = np.stack([images.decode(row[image]) for row in rows])
    return {image: pixels, label: np.array([row[label] for row in rows])}


def in_npz(root, rows):
    np.savez(root / "a.npz", **columns(rows))


def in_hdf5(root, rows):
    with h5py.File(root / "a.h5", "w") as file:
        file.update(columns(rows))


CONTAINERS = [in_records, in_lmdb, in_parquet, in_tar, in_npz, in_hdf5]


@pytest.mark.parametrize("write", CONTAINERS)
def test_names_as_labels_are_numbered_in_order(tmp_path, write):
    names = [b"dog", b"cat", b"dog", b"ant"]
    write(tmp_path, [{"image": jpeg(0), "label": name} for name in names])
    assert inspected(tmp_path).class_names == ["ant", "cat", "dog"]
    assert labels(tmp_path, tmp_path) == [2, 1, 2, 0]


@pytest.mark.parametrize("write", CONTAINERS)
def test_other_keys_are_refused_with_field_and_read_with_it(tmp_path, write):
    write(tmp_path, [{"scan": jpeg(at), "grade": b"%d" % at} for at in range(3)])
    with pytest.raises(UsageError, match=r"(?=.*scan)(?=.*--field image=KEY)"):
        feedbench.FastLoader(tmp_path)
    [batch] = feedbench.FastLoader(tmp_path, field=["image=scan", "label=grade"])
    assert batch["label"].tolist() == batch["id"].tolist()
    with pytest.raises(UsageError, match="scan"):
        feedbench.FastLoader(tmp_path, field=["image=scam"])


def test_field_chooses_a_manifests_columns(tmp_path):
    files = {"a.jpg": jpeg(0), "b.jpg": jpeg(1), "m.csv": "Left,Right,Age,Grade\na.jpg,b.jpg,61,3"}
    path = write_files(tmp_path, files) / "m.csv"
    [record] = records(path, tmp_path, image="Right", label="Grade")
    assert (record["image"], record["label"]) == (jpeg(1), 3)


@pytest.mark.parametrize("pattern", ["train-*.tfrecord", "trian-{0..1}", "trian-?????-of-00003"])
def test_a_pattern_that_matches_nothing_names_a_near_match(tmp_path, pattern):
    stores.tfrecords(tmp_path)
    with pytest.raises(UsageError, match=r"matches no file.*train-00000-of-00003"):
        inspected(tmp_path / pattern)


@pytest.mark.parametrize(
    ("store", "preview"),
    [
        (stores.voc, "SegmentationClassVisualization/2007_{}.jpg"),
        (stores.voc_boxes, "AnnotationsVisualization/{}.jpg"),
        (stores.yolo, "images/train/previews/{}.jpg"),
    ],
)
def test_a_labelling_tools_previews_are_not_samples(tmp_path, store, preview):
    write_files(store(tmp_path), {preview.format(at): jpeg(at) for at in range(stores.COUNT)})
    found = inspected(tmp_path)
    assert (found.samples, found.bad_files) == (stores.COUNT, [])
    assert preview.format(0) in warnings_of(found)


@pytest.mark.parametrize(("copied", "classes"), [(True, ["cat"]), (False, ["cat", "thumbs"])])
def test_a_folder_is_previews_only_if_they_have_originals(tmp_path, copied, classes):
    names = ["cat/1.jpg", "cat/2.jpg", *(f"thumbs/{at + 2 * (not copied)}.jpg" for at in (1, 2))]
    assert inspected(write_files(tmp_path, dict.fromkeys(names, jpeg(0)))).class_names == classes


def test_an_lmdb_whose_last_pages_were_never_written_is_whole(tmp_path):
    with lmdb.open(str(tmp_path), map_size=2**26) as store:
        for at in range(6):
            with store.begin(write=True) as transaction:
                transaction.put(b"%d" % at, jpeg(at))
        with store.begin(write=True) as transaction:
            transaction.put(b"large", bytes(2**22))
            transaction.delete(b"large")
        used = (store.info()["last_pgno"] + 1) * store.stat()["psize"]
    assert (tmp_path / "data.mdb").stat().st_size < used
    assert (inspected(tmp_path).samples, inspected(tmp_path).bad_files) == (6, [])


def test_a_long_manifest_shows_progress_while_it_is_indexed(tmp_path):
    write_files(tmp_path, {"a.jpg": jpeg(0), "m.csv": "image,label\n" + "a.jpg,1\n" * 20_000})
    seen = []

    def note(progress):
        if progress.phase != "index":
            raise KeyboardInterrupt
        seen.append(progress.done)

    with pytest.raises(KeyboardInterrupt):
        inspect(str(tmp_path / "m.csv"), note)
    assert max(np.diff([0, *seen, 20_000])) <= 4096


def test_a_log_gets_a_count_every_few_seconds(monkeypatch, capsys):
    clock = [0.0]
    monkeypatch.setattr(terminal.time, "monotonic", lambda: clock[0])
    with terminal.progress_display() as show:
        for clock[0] in range(14):
            show(Progress("index", 1000 * clock[0]))
    counts = [line.partition(", ")[2] for line in capsys.readouterr().err.splitlines()]
    assert counts == ["", "6,000 so far", "12,000 so far"]
