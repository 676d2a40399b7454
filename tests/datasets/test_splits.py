"""Which part of a dataset is read, in each layout that has several."""

import json

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest

from feedbench import FastLoader, UsageError
from tests.support import stores
from tests.support.stores import inspected, jpeg, voc_xml, warnings_of, write_files

# The sizes differ, so a count says which was read.
SIZES = {"train": 4, "valid": 2, "test": 1}
SAMPLES = [(split, f"{split[:2]}{at}") for split, count in SIZES.items() for at in range(count)]
DOG = voc_xml([("dog", 24, 16, 72, 24)])
LINE = "0 0.5 0.5 0.2 0.2"


def each_sample(*patterns):
    """Return a layout with these files for each sample."""
    contents = {".jpg": jpeg(0), ".png": stores.mask(1), ".xml": DOG, ".txt": LINE}
    contents[".wav"] = stores.clip(0)
    return lambda root: write_files(
        root,
        {
            pattern.format(split=split, name=name): contents[pattern[-4:]]
            for split, name in SAMPLES
            for pattern in patterns
        },
    )


def roboflow_yolo(root):
    config = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: [dog]"
    each_sample("{split}/images/{name}.jpg", "{split}/labels/{name}.txt")(root)
    write_files(root, {"data.yaml": config})


def coco(images, annotations):
    def write(root):
        each_sample(images)(root)
        for split in SIZES:
            own = [{"id": n, "file_name": f"{n}.jpg"} for each, n in SAMPLES if each == split]
            boxes = [{"image_id": each["id"], "bbox": [1, 1, 9, 9]} for each in own]
            content = json.dumps({"images": own, "annotations": boxes})
            write_files(root, {annotations.format(split=split): content})

    return write


def with_lists(task, *patterns):
    def write(root):
        each_sample(*patterns)(root)
        for split in SIZES:
            names = "".join(f"{name}\r\n" for each, name in SAMPLES if each == split)
            lists = {f"{split}.txt": f"\ufeff{names}", f"dog_{split}.txt": "tr0  1\nva0 -1\n"}
            write_files(root / "ImageSets" / task, lists)

    return write


def darknet(root):
    each_sample("obj/{name}.jpg", "obj/{name}.txt")(root)
    for split in SIZES:
        paths = "".join(f"data/obj/{name}.jpg\n" for each, name in SAMPLES if each == split)
        write_files(root, {f"{split}.txt": paths})


def each_split(pattern, write):
    def layout(root):
        for split, count in SIZES.items():
            (path := root / pattern.format(split)).parent.mkdir(parents=True, exist_ok=True)
            write(path, count)

    return layout


def parquet(path, count):
    pq.write_table(stores.image_table(range(count)), path)


def tar(path, count):
    stores.write_tar(path, {f"{index}.jpg": jpeg(0) for index in range(count)})


def manifest(path, count):
    write_files(path.parent, {"a.wav": stores.clip(0), path.name: "wav\n" + "a.wav\n" * count})


def split_column(root):
    rows = "".join(f"../a.jpg,dog,{split}\n" for split, _ in SAMPLES)
    write_files(root, {"a.jpg": jpeg(0), "lists/all.csv": f"path,label,Split\n{rows}"})
    return root / "lists/all.csv"


def hdf5_groups(root):
    with h5py.File(root / "a.h5", "w") as file:
        for split, count in SIZES.items():
            file[f"{split}/images"] = np.zeros((count, 8, 8, 3), np.uint8)


LAYOUTS = {
    "class folders": each_sample("{split}/dog/{name}.jpg"),
    "flat folders": each_sample("{split}/{name}.jpg"),
    "a folder down": each_sample("data/seg_{split}/dog/{name}.jpg"),
    "doubled": each_sample("{split}set/{split}set/dog/{name}.jpg"),
    "in each class": each_sample("dog/{split}/{name}.jpg"),
    "clips": each_sample("{split}-clean/dog/{name}.wav"),
    "masks": each_sample("images/{split}/{name}.jpg", "masks/{split}/{name}.png"),
    "masks beside": each_sample("{split}_images/{name}.jpg", "{split}_masks/{name}.png"),
    "roboflow voc": each_sample("{split}/{name}.jpg", "{split}/{name}.xml"),
    "roboflow yolo": roboflow_yolo,
    "roboflow coco": coco("{split}/{name}.jpg", "{split}/_annotations.coco.json"),
    "bare yolo": each_sample("images/{split}/{name}.jpg", "labels/{split}/{name}.txt"),
    "coco": coco("{split}2017/{name}.jpg", "annotations/instances_{split}2017.json"),
    "voc": with_lists("Main", "JPEGImages/{name}.jpg", "Annotations/{name}.xml"),
    "darknet": darknet,
    "voc masks": with_lists(
        "Segmentation", "JPEGImages/{name}.jpg", "SegmentationClass/{name}.png"
    ),
    "parquet": each_split("data/{}-00000-of-00001.parquet", parquet),
    "parquet folders": each_split("default/{}/0000.parquet", parquet),
    "tar": each_split("photos-{}-000.tar", tar),
    "jsonl": each_split("{}.jsonl", lambda path, n: path.write_text('{"text": "a"}\n' * n)),
    "tokens": each_split("{}.bin", lambda path, n: np.arange(1024 * n, dtype="u2").tofile(path)),
    "manifests": lambda root: each_split("{}.csv", manifest)(root) or root / "*.csv",
    "a column": split_column,
    "hdf5": hdf5_groups,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_training_split_is_read_unless_another_is_named(tmp_path, layout):
    data = LAYOUTS[layout](tmp_path) or tmp_path
    found = inspected(data)
    assert (found.split, found.samples, found.bad_files) == ("train", 4, [])
    assert "The train split of" in warnings_of(found) and "Left out" not in warnings_of(found)
    for word, name, count in (("val", "val", 2), ("validation", "val", 2), ("test", "test", 1)):
        found = inspected(data, split=word)
        assert (found.split, found.samples, warnings_of(found)) == (name, count, "")
    if "coco" not in layout:
        assert inspected(data, split="all").samples == 7
    with pytest.raises(UsageError, match=r"has no split 'holdout'\. It has test, train, val"):
        inspected(data, split="holdout")


@pytest.mark.filterwarnings("ignore:The .* split of")
def test_a_loader_that_does_not_train_reads_the_validation_split(tmp_path):
    LAYOUTS["class folders"](tmp_path)
    loaders = [
        FastLoader(tmp_path, batch_size=1, **options)
        for options in ({}, {"train": False}, {"train": False, "split": "train"})
    ]
    assert [(each.split, len(each)) for each in loaders] == [("train", 4), ("val", 2), ("train", 4)]
    assert loaders[0].classes == ["dog"]


def test_vocs_other_lists_can_be_named(tmp_path):
    LAYOUTS["voc"](tmp_path)
    write_files(tmp_path, {"ImageSets/Main/trainval.txt": "tr0\nJPEGImages/va0.jpg\ngone\n"})
    found = inspected(tmp_path / "Annotations", split="trainval")
    assert found.samples == 2 and "such as gone" in warnings_of(found)


@pytest.mark.parametrize(
    "names",
    [
        "bus/red/1.jpg train/steam/1.jpg train/diesel/1.jpg",
        "bus/1.jpg test/1.jpg train/train_1.jpg",
        "bullet_train/1.jpg test_tube/1.jpg",
        "invalid/1.jpg valid/1.jpg",
        "cat/1.jpg dog/train/1.jpg dog/test/1.jpg",
        "train/1.jpg",
    ],
)
def test_a_class_that_is_named_like_a_split_is_a_class(tmp_path, names):
    found = inspected(write_files(tmp_path, dict.fromkeys(names.split(), jpeg(0))))
    assert (found.split, found.samples) == (None, len(names.split()))
    assert found.class_names == sorted({name.partition("/")[0] for name in names.split()})


def test_a_split_cannot_be_asked_of_data_with_none(tmp_path):
    write_files(tmp_path, {"photos/a/1.jpg": jpeg(0), "val/a/1.jpg": jpeg(0)})
    assert inspected(tmp_path / "val", split="val").split == "val"
    for data in ("photos", "val"):
        with pytest.raises(UsageError, match="has no splits"):
            inspected(tmp_path / data, split="train")


def test_each_split_keeps_its_own_decoded_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDBENCH_CACHE", str(tmp_path / "cache"))
    rows = "path,label,split\n../a.jpg,0,train\n../b.jpg,1,val\n"
    write_files(tmp_path, {"a.jpg": jpeg(0), "b.jpg": jpeg(1), "lists/all.csv": rows})
    for split, label in (("train", 0), ("val", 1), ("train", 0)):
        [batch] = FastLoader(tmp_path / "lists/all.csv", split=split, cache="decoded")
        assert batch["label"].tolist() == [label]
    assert len(list(tmp_path.glob("cache/decoded/*/data"))) == 2


@pytest.mark.parametrize("held_out", [["val"], ["val_batch"], ["x_val", "x_test"]])
def test_files_beside_held_out_ones_are_the_training_split(tmp_path, held_out):
    names = [f"{name}.jsonl" for name in ("books", "code", "web", *held_out)]
    found = inspected(write_files(tmp_path, dict.fromkeys(names, '{"text": "a"}')))
    assert (found.split, found.samples, inspected(tmp_path, split="val").samples) == ("train", 3, 1)


def test_a_doubled_folder_is_no_class(tmp_path):
    LAYOUTS["doubled"](tmp_path)
    assert (
        inspected(tmp_path).class_names == inspected(tmp_path / "trainset").class_names == ["dog"]
    )


def test_splits_that_are_named_alike_are_kept_apart(tmp_path):
    names = "train train_extra dev-clean dev-other eval test".split()
    write_files(tmp_path, {f"{name}/a/1.jpg": jpeg(0) for name in names})
    assert [inspected(tmp_path, split=name).samples for name in (None, *names)] == [1] * 7


@pytest.mark.parametrize(("other", "classes"), [("unlabeled", ["a", "b"]), ("x", ["train", "x"])])
def test_a_training_folder_beside_another_is_read_or_warned_of(tmp_path, other, classes):
    write_files(tmp_path, {f"{name}/1.jpg": jpeg(0) for name in ("train/a", "train/b", other)})
    found = inspected(tmp_path)
    assert found.class_names == classes and "split" in warnings_of(found)


def test_evaluating_on_the_only_split_is_warned_of(tmp_path):
    with pytest.warns(match="has only a training split"):
        FastLoader(write_files(tmp_path, {"train/a/1.jpg": jpeg(0)}), train=False)
