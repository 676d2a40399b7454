"""Input that declares more than it holds is refused by name, within the fuzzer's caps."""

import io
import json
import os
import pickle
import struct
import tarfile
import zipfile

import h5py
import numpy as np
import pytest
from braceexpand import braceexpand

from feedbench import UsageError
from feedbench.commands.inspect.entry import inspect
from feedbench.datasets import isolation
from feedbench.datasets.codecs import images, npy
from feedbench.datasets.errors import DatasetError
from feedbench.datasets.formats import example, shards, tfrecord
from feedbench.datasets.formats.lmdb import plain_pickle
from feedbench.datasets.index import braces
from feedbench.datasets.index.detect import open_source
from tests.support import stores
from tests.support.stores import write_files
from tools.faults.fuzzing.sandbox import Sandbox

HANG_S = 60


def lying_npy(shape, kind="u1"):
    header = {"descr": kind, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    return file.getvalue() + bytes(9)


def one_record(root, values):
    tfrecord.write(root / "a.tfrecord", [example.serialise(values)])


def one_header(root, kind, size, body=b""):
    first, member = tarfile.TarInfo("0.cls"), tarfile.TarInfo("0.jpg")
    member.type, member.size = kind, size
    content = first.tobuf() + member.tobuf(tarfile.GNU_FORMAT) + body + bytes(2048)
    write_files(root, {"a.tar": content})


def unwritten(root, **shapes):
    with h5py.File(root / "a.h5", "w") as file:
        for name, shape in shapes.items():
            file.create_dataset(name, shape, "u1", chunks=(1,) * len(shape))


def change_lmdb(root, before_key, replacement):
    stores.write_lmdb(root, {"the key": bytes(9000)})
    content = bytearray((root / "data.mdb").read_bytes())
    at = content.index(b"the key") - before_key
    content[at : at + len(replacement)] = replacement
    (root / "data.mdb").write_bytes(content)


def shared_nest(depth, width):
    nest = 0
    for _ in range(depth):
        nest = [nest] * width
    return nest


def one_pickle(root, content):
    stores.write_lmdb(root, {"0": content if isinstance(content, bytes) else pickle.dumps(content)})


def linked_groups(root):
    with h5py.File(root / "a.h5", "w") as file:
        group = file.create_group("a")
        for number in range(20):
            group[str(number)] = group


def scalar_offsets(root):
    np.savez(root / "a.npz", coords=np.ones((9, 3)), offsets=3)


def encrypted_npz(root):
    with zipfile.ZipFile(root / "a.npz", "w") as archive:
        archive.writestr("image.npy", b"")
        archive.filelist[0].flag_bits |= 1


def long_flac(root):
    content = bytearray(stores.clip(0, 192_000, 8, "FLAC"))
    content[22:26] = (192_000 * 3000).to_bytes(4)
    write_files(root, {"a.flac": bytes(content)})


def coco_with(root, name="a.jpg", category=1):
    box = {"image_id": 1, "bbox": [0, 0, 1, 1], "category_id": category}
    listed = [{"id": 1, "file_name": name}, {"id": 2, "file_name": "a.jpg"}]
    content = json.dumps({"images": listed, "annotations": [box]})
    write_files(root, {"a.jpg": stores.jpeg(0), "coco.json": content})


def coco_with_a_pipe(root):
    os.mkfifo(root / "pipe")
    coco_with(root, "pipe")


def named(name, content):
    return lambda root: write_files(root, {name: content}) / name


BAD_DATA = {
    "braces: a huge range": (lambda root: root / "{0..99999999999}", "more than 100,000 files"),
    "braces: a nested product": (lambda root: root / f"{{{'{a,b}' * 40},c}}", "100,000 files"),
    "braces: deep": (lambda root: root / ("{" * 900 + "}" * 900), "more than 16 deep"),
    "braces: long names": (lambda root: root / ("{0..99999}" + "a" * 9000), "characters"),
    "glob: many stars": (lambda root: root / ("**/" * 2000 + "a"), "matches no file"),
    "glob: many parts": (lambda root: root / ("*/" * 2000 + "a"), "more than 128 parts"),
    "glob: null": (lambda root: root / "\0/*", "null character"),
    "npy: huge": (lambda root: one_record(root, {"image": lying_npy((2**40, 3))}), "found 9 bytes"),
    "npy: empty": (lambda root: one_record(root, {"xyz": lying_npy((2**60, 0))}), "found 9 bytes"),
    "npy: header": (lambda root: one_record(root, {"xyz": lying_npy((3,), [1])}), "header"),
    "npz: scalar offsets": (scalar_offsets, "expected samples in npz"),
    "npz: encrypted": (encrypted_npz, "expected a whole npz"),
    "hdf5: a huge row": (lambda root: unwritten(root, x=(2, 2**20, 2**20, 3)), "at most 1 GiB"),
    "hdf5: huge offsets": (lambda root: unwritten(root, xyz=(9, 3), ptr=(2**31,)), "at most 1 GiB"),
    "hdf5: endless rows": (lambda root: unwritten(root, x=(2**50, 8, 8, 3)), "rows"),
    "hdf5: tiny chunks": (lambda root: unwritten(root, x=(2, 9000, 9000, 3)), "chunks"),
    "hdf5: links": (linked_groups, "more than 100 ways"),
    "tar: a huge header": (lambda root: one_header(root, b"x", 2**40), "larger than 1 MiB"),
    "tar: digits": (lambda root: one_header(root, b"x", 10**6, b"1" * 10**6), "header is damaged"),
    "tar: a step back": (lambda root: one_header(root, b"0", -512), "expected a whole tar"),
    "lmdb: a huge value": (lambda root: change_lmdb(root, 8, struct.pack("<I", 2**30)), "its end"),
    "lmdb: a huge key": (lambda root: change_lmdb(root, 2, b"\xff\xff"), "page is damaged"),
    "pickle: a huge memo": (lambda root: one_pickle(root, b"\x80\2Nr\xff\xff\xff\x7f."), "memo"),
    "pickle: huge bytes": (lambda root: one_pickle(root, b"\x80\5\x96" + b"\1" * 8), "bytearray"),
    "pickle: a short frame": (
        lambda root: one_pickle(root, b"\x80\4\x95\2" + bytes(7) + b"B\3\0\0\0\xff\xff\xff."),
        "frame is damaged",
    ),
    "pickle: deep": (lambda root: one_pickle(root, b"\x80\2}N" + b"\x85" * 10**6 + b"Ns."), "deep"),
    "pickle: shared": (lambda root: one_pickle(root, {"label": shared_nest(20, 9)}), "1 GiB"),
    "audio: a huge rate": (
        lambda root: one_record(root, {"audio": np.ones(9), "rate": 2**62}),
        "sample rate",
    ),
    "audio: a long header": (long_flac, "at most 400,000,000 values"),
    "coco: a huge class": (lambda root: coco_with(root, category=10**30), "category_id"),
    "coco: a pipe": (coco_with_a_pipe, "regular file"),
    "manifest: a pipe": (lambda root: os.mkfifo(root / "a.csv"), "regular file"),
    "manifest: blank lines": (named("a.jsonl", "{}" + "\n" * 65_000 + "x"), "expected JSON"),
    "manifest: deep": (named("a.jsonl", "[" * 10**5), "recursion"),
    "manifest: wide": (named("a.csv", ",".join(map(str, range(20_000)))), "expected a column"),
}


def complaints(data):
    try:
        return " ".join(inspect(data, lambda progress: None).bad_files)
    except UsageError as error:
        return str(error)


@pytest.mark.parametrize("case", BAD_DATA)
def test_bad_data_is_refused_by_name(tmp_path, case):
    write, words = BAD_DATA[case]

    def check(folder, data):
        said = complaints(data)
        assert str(folder) in said
        assert words in said.replace(str(folder), ""), said[-150:]

    with Sandbox(check, HANG_S) as sandbox:
        assert sandbox.fault_of(tmp_path, str(write(tmp_path) or tmp_path)) is None


def test_an_hdf5_that_hangs_the_library_is_named_and_the_rest_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(isolation, "MAX_NATIVE_CALL_S", 0.5)
    for name in "abc":
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            rows = file.create_dataset("images", (1,), h5py.vlen_dtype(np.uint8))
            rows[0] = np.frombuffer(stores.jpeg(0), np.uint8)
    content = bytearray((tmp_path / "b.h5").read_bytes())
    first_object = content.index(b"GCOL") + 16
    content[first_object : first_object + 16] = bytes(16)
    (tmp_path / "b.h5").write_bytes(content)

    def check(folder, data):
        found = inspect(data, lambda progress: None)
        assert found.samples == 2
        assert "b.h5" in found.bad_files[0]

    with Sandbox(check, HANG_S) as sandbox:
        assert sandbox.fault_of(tmp_path, str(tmp_path)) is None


def test_only_so_many_missing_shards_are_named(monkeypatch):
    monkeypatch.setattr(shards, "MAX_MISSING_NAMED", 10)
    assert len(shards.missing_shards([b"a-000000-of-999999"])) == 10


@pytest.mark.parametrize("pattern", ["{a,b{1..3}}x,{09..1..2}", "{x}{}{a..e}", "{{0..2}}{,}{a..3}"])
def test_braces_are_counted_exactly(monkeypatch, pattern):
    names = list(braceexpand(pattern))
    monkeypatch.setattr(braces, "MAX_NAMES", len(names))
    assert braces.expand(pattern) == names
    monkeypatch.setattr(braces, "MAX_NAMES", len(names) - 1)
    with pytest.raises(DatasetError, match="names more than"):
        braces.expand(pattern)


CUBE = np.arange(24).reshape(2, 3, 4)
ARRAYS = [
    *(CUBE, CUBE.T, CUBE.transpose(1, 0, 2), CUBE[:, ::2], CUBE.astype(">f4"), CUBE > 3),
    *(np.array(7), np.empty((0, 4)), np.array(["one", "three"]), np.array([b"a"])),
]


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_a_pickle_loads_as_python_loads_it(protocol):
    others = [np.int64(3), np.str_("a"), np.str_(""), np.array([b"a", 1], object), CUBE, "é", None]
    others += [np.arange(20_000), *range(30_000, 60_000, 3)]  # These take several frames.
    values = [each for each in (*ARRAYS, *others) if protocol > 2 or (np.size(each) and str(each))]
    for ours, theirs in zip(plain_pickle.load(pickle.dumps(values, protocol)), values, strict=True):
        assert np.array_equal(ours, theirs)


@pytest.mark.parametrize("array", ARRAYS)
def test_an_npy_loads_as_numpy_loads_it(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    for ours in (npy.from_bytes(images.as_bytes(array)), npy.mapped(tmp_path / "a.npy")):
        assert (ours.dtype, ours.shape, ours.tolist()) == (array.dtype, array.shape, array.tolist())


def test_an_lmdb_of_many_levels_passes_the_page_check(tmp_path):
    stores.write_lmdb(tmp_path, {f"{at:0400}": bytes(at * 9) for at in range(1, 500)})
    assert len(open_source(str(tmp_path), tmp_path)) == 499
