"""Pascal VOC's XML and YOLO's labels."""

import pytest

from feedbench import FastLoader, UsageError
from tests.support import stores
from tests.support.stores import COUNT, inspected, jpeg, records, voc_xml, warnings_of, write_files

DOG = [0.25, 0.25, 0.375, 0.75]
ONE_DOG = voc_xml([("dog", 24, 16, 72, 24)])


@pytest.mark.parametrize(
    ("store", "inside"),
    [
        (stores.voc_boxes, ""),
        (stores.voc_boxes, "Annotations"),
        (stores.yolo, ""),
        (stores.yolo, "data.yaml"),
    ],
)
def test_boxes_belong_to_their_images(tmp_path, store, inside):
    found = records(path := store(tmp_path) / inside, tmp_path)
    assert [len(record["boxes"]) for record in found] == [index % 3 for index in range(COUNT)]
    assert (found[1]["boxes"].tolist(), found[1]["box_classes"].tolist()) == ([DOG], [1])
    assert found[1]["image"] == jpeg(1)
    assert (inspected(path).class_names, inspected(path).findings) == (["cat", "dog"], [])


@pytest.mark.parametrize(
    "content",
    [
        f"\ufeff<?xml version='1.0' encoding='utf-8'?>\r\n{ONE_DOG}\r\n",
        ONE_DOG.encode("utf-16"),
        ONE_DOG.replace("<size>", "<path>C:\\Büro</path><size>").encode("cp1252"),
        voc_xml([("dog", "24.0", " 16 ", "72,0", 24)], size=(0, 0)),
        ONE_DOG.replace("</name>", "</name><part><bndbox><xmin>1</xmin></bndbox></part>"),
    ],
)
def test_xml_as_tools_write_it(tmp_path, content):
    [record] = records(write_files(tmp_path, {"a.jpg": jpeg(0), "a.xml": content}), tmp_path)
    assert record["boxes"].tolist() == [DOG]


@pytest.mark.parametrize("entity", ['"dog"', 'SYSTEM "secret.txt"'])
def test_xml_entities_are_not_expanded(tmp_path, entity):
    declared = f"<!DOCTYPE annotation [<!ENTITY e {entity}>]>{ONE_DOG.replace('dog', '&e;')}"
    write_files(stores.voc_boxes(tmp_path), {"Annotations/0.xml": declared, "secret.txt": "x"})
    found = inspected(tmp_path)
    assert (found.samples, found.class_names) == (COUNT - 1, ["cat", "dog"])
    assert "0.xml: it declares XML entities" in found.bad_files[0]


@pytest.mark.parametrize(
    ("store", "file", "content", "words"),
    [
        (stores.voc_boxes, "Annotations/1.xml", ONE_DOG[:-9], "expected whole XML"),
        (stores.voc_boxes, "Annotations/1.xml", ONE_DOG.replace("72", ""), "in object 1"),
        (stores.yolo, "labels/train/1.txt", "\n1 48 20 48 8", "from 0 to 1 on line 2"),
        (stores.yolo, "labels/train/1.txt", "2 0.5 0.5 0.1 0.1", "a class below 2"),
    ],
)
def test_a_bad_annotation_is_named_and_the_rest_is_read(tmp_path, store, file, content, words):
    found = inspected(write_files(store(tmp_path), {file: content}))
    assert found.samples == COUNT - 1
    assert file in found.bad_files[0] and words in found.bad_files[0]


@pytest.mark.parametrize(
    ("store", "file", "samples", "example"),
    [
        (stores.voc_boxes, "Annotations/1.xml", COUNT - 1, "JPEGImages/1.jpg"),
        (stores.yolo, "labels/train/1.txt", COUNT, "images/train/1.jpg"),
        (stores.yolo, "images/train/1.jpg", COUNT - 1, "labels/train/1.txt"),
    ],
)
def test_a_file_with_no_partner_is_warned_of(tmp_path, store, file, samples, example):
    (store(tmp_path) / file).unlink()
    found = inspected(tmp_path)
    assert (found.samples, found.bad_files) == (samples, [])
    assert str(tmp_path / example) in warnings_of(found)


@pytest.mark.parametrize(
    "config",
    [
        "train: ../images/train\nnc: 2\nnames: ['no', 'yes']",
        "\ufeffpath: .\r\ntrain: [images\\train]\r\nnames:\r\n  0: no\r\n  1: yes\r\n",
        "path: /home/anna/data\ntrain: train.txt\nnames: [no, yes]",
    ],
)
def test_data_yaml_as_tools_write_it(tmp_path, config):
    listed = "".join(f"./images/train/{index}.jpg\n" for index in range(COUNT))
    write_files(stores.yolo(tmp_path), {"data.yaml": config, "train.txt": listed})
    found = inspected(tmp_path / "data.yaml")
    assert (found.samples, found.boxes, found.class_names) == (COUNT, 9, ["no", "yes"])


def test_data_yaml_far_from_its_images_needs_data_root(tmp_path):
    path = (stores.yolo(tmp_path / "data") / "data.yaml").rename(tmp_path / "data.yaml")
    with pytest.raises(UsageError, match="--data-root DIR"):
        inspected(path)
    assert inspected(path, root=tmp_path / "data").boxes == 9


def test_a_polygon_gives_the_box_around_it(tmp_path):
    files = {"a.jpg": jpeg(0), "a.txt": "0 0.25 0.25 0.75 0.3 0.5 0.375", "classes.txt": "dog\n"}
    [record] = records(write_files(tmp_path, files), tmp_path)
    assert record["boxes"].tolist() == [DOG]


def test_a_polygon_may_overhang_if_its_centre_and_size_fit(tmp_path):
    labels = {"a.txt": "0 -0.03 0.25 0.5 0.2 0.75 0.5 0.1 0.75", "b.txt": "0 10 20 30 20 30 40"}
    write_files(tmp_path, labels | {"a.jpg": jpeg(0), "b.jpg": jpeg(1)})
    [record] = records(tmp_path, tmp_path)
    assert record["boxes"][0].tolist() == pytest.approx([0.2, -0.03, 0.75, 0.75])
    assert "b.txt" in inspected(tmp_path).bad_files[0]


def test_boxes_past_the_hundredth_are_warned_of(tmp_path):
    lines = "".join(f"0 {0.1 + at / 200} 0.5 0.1 0.1\n" for at in range(101))
    write_files(tmp_path, {"a.jpg": jpeg(0), "a.txt": lines})
    with pytest.warns(match=r"only the first 100 boxes are kept: 1, such as .*a\.jpg"):
        FastLoader(tmp_path, workload="detect")
