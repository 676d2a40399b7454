"""Small datasets in each format, written as their usual tools write them."""

import gzip
import io
import json
import pickle
import tarfile
import tempfile
from functools import cache
from pathlib import Path

import h5py
import lmdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile
from PIL import Image

from feedbench.commands.inspect.entry import inspect
from feedbench.datasets.fields import label_of
from feedbench.datasets.formats import example, tfrecord
from feedbench.datasets.generators import films, photos
from feedbench.datasets.index.detect import open_source
from feedbench.datasets.index.found import Hints

COUNT = 9


def encoded(image, kind="JPEG"):
    file = io.BytesIO()
    image.save(file, kind)
    return file.getvalue()


def jpeg(index):
    return encoded(picture(index))


def mask(index, width=96, height=64):
    ids = np.arange(height)[:, None] // 8 + np.arange(width) // 16 + index
    image = Image.fromarray(ids.astype(np.uint8))
    if index % 2:
        image.putpalette(np.random.default_rng(0).bytes(768))
    return encoded(image, "PNG")


def wave(index, rate=16000):
    return (0.3 * np.sin(np.arange((index * 5 % COUNT + 1) * rate // 10) * 2765 / rate)).astype(
        "f4"
    )


def clip(index, rate=16000, channels=1, kind="WAV"):
    file = io.BytesIO()
    soundfile.write(file, np.stack([wave(index, rate)] * channels, 1), rate, format=kind)
    return file.getvalue()


def cloud(index):
    rng = np.random.default_rng(index)
    count = 50 + 10 * index
    return rng.integers(0, 768, (count, 3)), rng.random((count, 12), np.float32)


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def write_tar(path, members):
    with tarfile.open(path, "w:gz" if path.suffix == ".tgz" else "w") as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return path


def write_lmdb(root, entries):
    with lmdb.open(str(root), map_size=2**26) as store, store.begin(write=True) as transaction:
        for key, value in entries.items():
            transaction.put(key.encode(), value)
    return root


def cityscapes(root):
    for index in range(COUNT):
        stem = f"train/ulm/ulm_{index:06}"
        size = (1000, 800) if index == 4 else (96, 64)  # One is larger than the crop.
        files = {
            f"leftImg8bit/{stem}_leftImg8bit.png": encoded(picture(index, *size), "PNG"),
            f"gtFine/{stem}_gtFine_labelIds.png": mask(index, *size),
            f"gtFine/{stem}_gtFine_color.png": encoded(picture(index), "PNG"),
            f"gtFine/{stem}_gtFine_instanceIds.png": mask(0),
            f"gtFine/{stem}_gtFine_polygons.json": "{}",
        }
        write_files(root, files)
    return root


def voc(root):
    files = {f"JPEGImages/2007_{index}.jpg": jpeg(index) for index in range(COUNT + 2)}
    for folder in ("SegmentationClass", "SegmentationObject"):
        files |= {f"{folder}/2007_{index}.png": mask(index) for index in range(COUNT)}
    return write_files(root, files)


def coco(root):
    content = {
        "images": [
            {"id": 10 + index, "file_name": f"{index}.jpg", "width": 96, "height": 64}
            for index in range(COUNT)
        ],
        "annotations": [
            {"image_id": 10 + index, "bbox": [24, 16, 48, 8], "category_id": 2, "iscrowd": 0}
            for index in reversed(range(COUNT))
            for _ in range(index % 3)
        ],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
    }
    files = {f"val2017/{index}.jpg": jpeg(index) for index in range(COUNT)}
    return write_files(root, files | {"annotations/instances_val2017.json": json.dumps(content)})


def tfrecords(root):
    def record(index):
        boxes = 120 if index == 5 else index % 3
        sides = {"ymin": 0.25, "xmin": 0.25, "ymax": 0.375, "xmax": 0.5}
        values = {f"image/object/bbox/{side}": np.full(boxes, at) for side, at in sides.items()}
        values |= {"image/encoded": jpeg(index), "image/class/label": index % 2}
        values["image/segmentation/class/encoded"] = mask(index)
        return example.serialise(values | {"image/object/class/label": np.full(boxes, 2)})

    for shard, indices in enumerate([range(2), range(2, 2), range(2, COUNT)]):
        tfrecord.write(root / f"train-{shard:05}-of-00003", map(record, indices))
    return root / "train-?????-of-00003"


def tars(root):
    for shard, indices in enumerate([range(4), range(4, COUNT)]):
        members = {f"a/{index}.jpg": jpeg(index) for index in indices}
        members |= {f"a/{index}.cls": b"%d\n" % (index % 2) for index in indices}
        write_tar(root / f"shard-{shard:03}.tgz", members | {"README.md": b"hello"})
    return root / "shard-{000..001}.tgz"


def lmdb_images(root):
    entries = {f"{index}": pickle.dumps((jpeg(index), index % 2)) for index in range(COUNT)}
    return write_lmdb(root, entries | {"__len__": pickle.dumps(COUNT)})


def lmdb_clips(root):
    entries = {f"audio-{index}": clip(index, kind="FLAC") for index in range(COUNT)}
    return write_lmdb(root, entries | {f"text-{index}": b"a" * index for index in range(COUNT)})


def audio_folder(root):
    shapes = [(16000, 1), (44100, 2), (8000, 1)]
    return write_files(root, {f"yes/{i}.wav": clip(i, *shapes[i % 3]) for i in range(COUNT)})


def audio_manifest(root):
    rows = "".join(f"yes/{index}.wav;say {index}, twice\r\n" for index in range(COUNT))
    return write_files(audio_folder(root), {"train.csv": f"\ufeffwav;text\r\n{rows}"}) / "train.csv"


def npz_images(root):
    pixels = np.stack([np.asarray(picture(index).convert("L")) for index in range(COUNT)])
    np.savez_compressed(root / "mnist.npz", x_train=pixels, y_train=np.arange(COUNT) % 2)
    return root / "mnist.npz"


def npz_events(root):
    for index in range(COUNT):
        coords, features = cloud(index)
        np.savez(root / f"{index}.npz", coords=coords / 100 - 3, features=features)
    return root


def hdf5_images(root):
    with h5py.File(root / "data.h5", "w") as file:
        pixels = np.stack([np.asarray(picture(index)) for index in range(COUNT)])
        file["train/images"], file["train/labels"] = (
            pixels.transpose(0, 3, 1, 2),
            np.arange(COUNT) % 2,
        )
    return root / "data.h5"


def hdf5_events(root):
    coords, features = zip(*map(cloud, range(COUNT)), strict=True)
    with h5py.File(root / "events", "w") as file:
        file["coords"], file["features"] = np.concatenate(coords), np.concatenate(features)
        file["offsets"] = np.cumsum([0, *map(len, coords)])
    return root / "events"


def hdf5_groups(root):
    with h5py.File(root / "events.hdf5", "w") as file:
        for index in range(COUNT):
            file[f"event{index}/points"] = np.hstack(cloud(index))
    return root / "events.hdf5"


def voc_xml(objects, name="", size=(96, 64)):
    boxes = "".join(
        f"<object><name>{kind}</name><bndbox><xmin>{left}</xmin><ymin>{top}</ymin>"
        f"<xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>"
        for kind, left, top, right, bottom in objects
    )
    sides = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation><filename>{name}</filename>{sides}{boxes}</annotation>"


def voc_boxes(root):
    files = {f"JPEGImages/{index}.jpg": jpeg(index) for index in range(COUNT)}
    objects = [("dog", 24, 16, 72, 24), ("cat", 0, 0, 9.5, 9)]
    files |= {f"Annotations/{index}.xml": voc_xml(objects[: index % 3]) for index in range(COUNT)}
    return write_files(root, files)


def yolo(root):
    files = {f"images/train/{index}.jpg": jpeg(index) for index in range(COUNT)}
    files |= {f"labels/train/{i}.txt": "1 0.5 0.3125 0.5 0.125\n" * (i % 3) for i in range(COUNT)}
    config = "train: images/train\nval: images/train\nnames:\n  0: cat\n  1: dog\n"
    return write_files(root, files | {"data.yaml": config})


def image_table(indices):
    """With the schema and metadata that Hugging Face's `datasets` gives a table of images."""
    features = {
        "image": {"_type": "Image"},
        "label": {"names": ["cat", "dog"], "_type": "ClassLabel"},
    }
    columns = {
        "image": [{"bytes": jpeg(index), "path": None} for index in indices],
        "label": [index % 2 for index in indices],
    }
    return pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})})


def parquet_images(root):
    for shard, indices in enumerate([range(5), range(5, COUNT)]):
        pq.write_table(image_table(indices), root / f"train-{shard:05}-of-00002.parquet", 2)
    return root


def sorted_parquet(root, rows=400, classes=10, group=40, padding=0):
    """Stored in order of class, as a conversion of class folders leaves it."""
    columns = {
        "image": [jpeg(0) + bytes(padding)] * rows,
        "label": np.arange(rows) * classes // rows,
    }
    pq.write_table(pa.table(columns), root / "a.parquet", group, use_dictionary=False)
    return root / "a.parquet"


def arrow_images(root):
    table = image_table(range(COUNT))
    with pa.ipc.new_stream(root / "data-00000-of-00001.arrow", table.schema) as file:
        file.write_table(table, max_chunksize=4)
    return write_files(root, {"state.json": "{}", "dataset_info.json": "{}"})


# A token for each word, so that the right ids can be read off the text.
WORDS = {f"w{number}": number for number in range(100)}
TOKENIZER = json.dumps(
    {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": WORDS, "unk_token": "w0"},
    }
)


def token_ids(index):
    return [index + 1, *range(50, 50 + index * 4 % COUNT)]


def document(index):
    return " ".join(f"w{number}" for number in token_ids(index))


def jsonl(root):
    rows = [json.dumps({"id": index, "text": document(index)}) + "\n" for index in range(COUNT)]
    files = {"a.jsonl": "".join(rows[:4]), "b.jsonl.gz": gzip.compress("".join(rows[4:]).encode())}
    return write_files(root, files | {"tokenizer.json": TOKENIZER})


def parquet_tokens(root):
    pq.write_table(pa.table({"input_ids": [*map(token_ids, range(COUNT))]}), root / "a.parquet", 4)
    return root / "a.parquet"


def masked_tokens(root):
    rows = [[*ids, *[0] * (12 - len(ids))] for ids in map(token_ids, range(COUNT))]
    columns = {"input_ids": rows, "attention_mask": np.sign(rows).tolist()}
    pq.write_table(pa.table(columns), root / "a.parquet", 4)
    return root / "a.parquet"


def token_file(root):
    np.arange(1, 1024 * (COUNT - 1) + 8, dtype=np.uint16).tofile(root / "train.bin")
    return root / "train.bin"


@cache
def film(frames, suffix=".mp4"):
    with tempfile.TemporaryDirectory() as folder:
        films.film(path := Path(folder, f"film{suffix}"), frames, frames, interval=24)
        return path.read_bytes()


def videos(root):
    return write_files(root, {"run/a.mp4": film(85), "walk/b.mkv": film(64, ".mkv")})


# Each one's format, and the workloads that it can feed.
STORES = {
    cityscapes: ("image-and-mask-folders", ["segment"]),
    voc: ("image-and-mask-folders", ["segment"]),
    coco: ("coco", ["detect"]),
    tfrecords: ("tfrecord", ["detect", "classify", "segment"]),
    tars: ("webdataset", ["classify"]),
    lmdb_images: ("lmdb", ["classify"]),
    lmdb_clips: ("lmdb", ["speech"]),
    audio_folder: ("audio-folder", ["speech"]),
    audio_manifest: ("manifest", ["speech"]),
    npz_images: ("npz", ["classify"]),
    npz_events: ("npz", ["voxels"]),
    hdf5_images: ("hdf5", ["classify"]),
    hdf5_events: ("hdf5", ["voxels"]),
    hdf5_groups: ("hdf5", ["voxels"]),
    voc_boxes: ("voc", ["detect"]),
    yolo: ("yolo", ["detect"]),
    parquet_images: ("parquet", ["classify"]),
    arrow_images: ("arrow", ["classify"]),
    jsonl: ("jsonl", ["text"]),
    parquet_tokens: ("parquet", ["text"]),
    masked_tokens: ("parquet", ["text"]),
    token_file: ("tokens", ["text"]),
    videos: ("video-folder", ["video"]),
}


def picture(seed, width=96, height=64):
    return Image.fromarray(photos.scene(np.random.default_rng(seed), width, height))


def inspected(path, *fields, root=None, split=None):
    return inspect(str(path), lambda progress: None, list(fields), root and str(root), split)


def records(path, scratch, root=None, **keys):
    source = open_source(str(path), scratch, hints=Hints(keys, root and str(root)))
    return [source.read(index) for index in range(len(source))]


def labels(path, scratch):
    return [label_of(record) for record in records(path, scratch)]


def warnings_of(found):
    return "\n".join(each.message for each in found.findings if each.severity == "warning")
