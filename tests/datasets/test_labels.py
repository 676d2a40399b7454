"""The numbers that classes get, within a split and across the splits of a dataset."""

import json
import unicodedata

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from feedbench import FastLoader, UsageError
from tests.support import stores
from tests.support.stores import inspected, jpeg, voc_xml, warnings_of, write_files

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

NAMES = {"train": ["ant", "bee", "cat"], "val": ["ant", "cat"]}


def images(root, names):
    return write_files(root, dict.fromkeys(names.split(), jpeg(0)))


def labelled(data, **options):
    """The classes, and each sample's label in the stored order."""
    [batch] = loader = FastLoader(data, **options)
    labels = batch["label"] if "label" in batch else batch["classes"][:, 0]
    return loader.classes, labels[batch["id"].argsort()].tolist()


def test_an_empty_class_folder_keeps_its_label(tmp_path):
    write_files(images(tmp_path, "ant/1.jpg cat/1.jpg"), {"bee/.keep": "", "about/a.csv": "a"})
    assert labelled(tmp_path) == (["ant", "bee", "cat"], [0, 2])
    assert str(tmp_path / "bee") in warnings_of(inspected(tmp_path))
    assert labelled(tmp_path / "{ant,cat}") == (["ant", "cat"], [0, 1])


def test_a_loose_file_is_no_class(tmp_path):
    assert labelled(images(tmp_path, "cat/1.jpg dog/1.jpg cover.jpg")) == (["cat", "dog"], [0, 1])
    assert "no class's folder: 1 of the files" in warnings_of(inspected(tmp_path))


def folders(root, split, names):
    images(root / split, " ".join(f"{name}/1.jpg" for name in names))
    return root / split, {}


def folders_by_name(root, split, names):
    return root, {"split": folders(root, split, names)[0].name}


def pattern(root, split, names):
    return folders(root, split.title(), names)[0] / "*/*.jpg", {}


def videos(root, split, names):
    write_files(root / split, {f"{name}/1.mp4": stores.film(16) for name in names})
    return root / split, {"workload": "video"}


def manifests(root, split, names):
    rows = "".join(f"a.jpg,{name}\n" for name in names)
    write_files(root, {"a.jpg": jpeg(0), f"{split}.csv": f"path,label\n{rows}"})
    return root / f"{split}.csv", {}


def parquet(root, split, names):
    path = root / f"{split}-00000-of-0000{len(names)}.parquet"
    pq.write_table(pa.table({"image": [jpeg(0)] * len(names), "label": names}), path)
    return path, {}


def tars(root, split, names):
    members = {f"{name}.jpg": jpeg(0) for name in names} | {f"{n}.cls": n.encode() for n in names}
    return stores.write_tar(root / f"{split}-000.tar", dict(sorted(members.items()))), {}


def voc(root, split, names):
    files = {f"{name}.xml": voc_xml([(name, 1, 1, 9, 9)]) for name in names}
    write_files(root / split, files | {f"{name}.jpg": jpeg(0) for name in names})
    return root / split, {"workload": "detect"}


LAYOUTS = [folders, folders_by_name, pattern, videos, manifests, parquet, tars, voc]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_class_that_a_split_lacks_shifts_no_label(tmp_path, layout):
    (train, of_train), (val, of_val) = (layout(tmp_path, *each) for each in NAMES.items())
    assert labelled(train, **of_train) == (NAMES["train"], [0, 1, 2])
    assert labelled(val, **of_val) == (NAMES["train"], [0, 2])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_classes_sets_the_labels(tmp_path, layout):
    data, options = layout(tmp_path, "val", NAMES["val"])
    classes = ["cat", "eel", "ant"]
    for cache in ("none", "decoded"):
        assert labelled(data, cache=cache, **options)[1] == [0, 1]
        assert labelled(data, classes=classes, cache=cache, **options) == (classes, [2, 0])
    with pytest.raises(UsageError, match="classes lacks 'ant'"):
        FastLoader(data, classes=["cat"], **options)


@pytest.mark.parametrize("cache", ["none", "decoded"])
def test_classes_reorders_hugging_faces_names(tmp_path, cache):
    swapped = labelled(stores.parquet_images(tmp_path), classes=["dog", "cat"], cache=cache)
    assert swapped[1] == [1 - index % 2 for index in range(stores.COUNT)]


def coco(root, split, ids):
    content = {
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "annotations": [{"image_id": 1, "bbox": [1, 1, 9, 9], "category_id": ids["dog"]}],
        "categories": [{"id": id, "name": name} for name, id in ids.items()],
    }
    write_files(root / split, {"a.jpg": jpeg(0), "_annotations.coco.json": json.dumps(content)})
    return root / split


def test_cocos_splits_keep_the_category_ids_of_training(tmp_path):
    ids, detect = {"cat": 1, "dog": 90}, {"workload": "detect"}
    classes, labels = labelled(coco(tmp_path, "train", ids), **detect)
    assert labelled(coco(tmp_path, "val", ids), classes=classes, **detect)[1] == labels == [90]
    assert labelled(coco(tmp_path, "test", {"dog": 1}), **detect) == (classes, labels)
    assert labelled(tmp_path / "test", classes=classes, **detect) == (classes, labels)
    with pytest.raises(UsageError, match="are category ids"):
        FastLoader(tmp_path / "val", classes=classes[::-1], **detect)


@pytest.mark.parametrize(("names", "label"), [(["1", "2", "20"], 20), (["10", "20", "other"], 1)])
def test_labels_that_look_like_numbers_stay_in_step(tmp_path, names, label):
    classes, _ = labelled(manifests(tmp_path, "train", names)[0])
    val, _ = manifests(tmp_path, "val", ["20"])
    assert labelled(val) == labelled(val, classes=classes) == (names, [label])


def test_a_pattern_or_a_hash_does_not_hide_the_training_split(tmp_path):
    for split, names in (("train", ["ant", "cat"]), ("val", ["cat"])):
        folders(tmp_path, split, names)
        path = parquet(tmp_path, split, names)[0].rename(
            tmp_path / f"{split}-0-{split[::-1]}.parquet"
        )
    assert labelled(tmp_path / "val/*/*.jpg") == labelled(path) == (["ant", "cat"], [1])


@pytest.mark.parametrize("test", ["test/1.jpg", "test/test/1.jpg", "test/images/1.jpg"])
def test_a_split_with_no_labels_gets_none(tmp_path, test):
    images(tmp_path, f"train/ant/1.jpg train/bee/1.jpg {test}")
    with pytest.warns(match="their labels are -1"):
        assert labelled(tmp_path, train=False) == (["ant", "bee"], [-1])


def test_a_folder_that_is_only_named_alike_is_no_training_split(tmp_path):
    write_files(images(tmp_path, "dev/pics/cat/1.jpg"), {"train/pics/README.md": ""})
    assert labelled(tmp_path / "dev/pics") == (["cat"], [0])


def test_shards_that_number_their_classes_differently_are_refused(tmp_path):
    table = stores.image_table(range(2))
    metadata = table.schema.metadata[b"huggingface"].replace(b'"cat", ', b"")
    pq.write_table(table, tmp_path / "a.parquet")
    pq.write_table(table.replace_schema_metadata({"huggingface": metadata}), tmp_path / "b.parquet")
    with pytest.raises(ValueError, match=r"b\.parquet: expected the names of classes"):
        FastLoader(tmp_path)


def test_a_class_that_training_lacks_comes_last(tmp_path):
    images(tmp_path, "train/bee/1.jpg train/cat/1.jpg val/ant/1.jpg val/cat/1.jpg")
    with pytest.warns(match="training split lacks.*'ant'"):
        assert labelled(tmp_path / "val") == (["bee", "cat", "ant"], [2, 1])


def test_splits_with_no_class_in_common_are_numbered_apart(tmp_path):
    images(tmp_path, "train/ant/1.jpg test/bee/1.jpg test/cat/1.jpg")
    assert labelled(tmp_path / "test") == (["bee", "cat"], [0, 1])


def test_a_training_split_that_cannot_be_read_asks_for_classes(tmp_path):
    val, _ = manifests(tmp_path, "val", ["cat"])
    write_files(tmp_path, {"train.csv": "nothing,here\n1,2\n"})
    with pytest.raises(UsageError, match=r"train\.csv.*classes="):
        FastLoader(val)
    assert labelled(val, classes=["ant", "cat"])[1] == [1]


@pytest.mark.parametrize("other", ["Café", unicodedata.normalize("NFD", "café")])
@pytest.mark.parametrize("layout", [folders, manifests, parquet, voc])
def test_two_spellings_of_a_class_are_warned_of(tmp_path, layout, other):
    data, options = layout(tmp_path, "train", ["café", other])
    with pytest.warns(match="differ only in letter case, spaces or Unicode form"):
        FastLoader(data, **options)


def test_two_spellings_in_two_splits_are_warned_of(tmp_path):
    with pytest.warns(match="'cat' and 'Cat' differ only"):
        FastLoader(images(tmp_path, "train/cat/1.jpg val/Cat/1.jpg") / "val")


@pytest.mark.parametrize(
    ("classes", "words"),
    [("cat", "must be a list"), (["a", "a"], "more than once"), (["a"], "no names of classes")],
)
def test_wrong_classes_are_refused(tmp_path, classes, words):
    with pytest.raises(UsageError, match=words):
        FastLoader(images(tmp_path, "1.jpg"), classes=classes)
