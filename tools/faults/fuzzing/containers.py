"""Write a spoilt container, and return the path to open.

Harm is done inside, under checksums that are right, as well as to the finished file.
"""

import gzip
import io
import pickle
import tarfile
import zipfile
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import Any

import h5py
import lmdb
import numpy as np

from feedbench.datasets.formats import example, tfrecord
from tools.faults.fuzzing import samples
from tools.faults.fuzzing.mutations import EDGES, spoil_bytes, spoil_text


def _at_times_spoilt(rng: Random, content: bytes, chance: float = 0.3) -> bytes:
    return spoil_bytes(rng, content) if rng.random() < chance else content


def _saved(rng: Random, path: Path, content: bytes, may_gzip: bool = False) -> str:
    if may_gzip and rng.random() < 0.2:
        content = gzip.compress(content, mtime=0)
    path.write_bytes(_at_times_spoilt(rng, content))
    return str(path)


def _as_bytes(rng: Random, value: Any) -> bytes:
    if isinstance(value, np.ndarray):
        return samples.npy(rng, value)
    return value if isinstance(value, bytes) else str(value).encode(errors="replace")


def _example(rng: Random) -> bytes:
    values = samples.sample(rng)
    with suppress(TypeError, ValueError):
        return example.serialise(values)
    return example.serialise({key: _as_bytes(rng, value) for key, value in values.items()})


def tfrecords(rng: Random, folder: Path) -> str:
    path = folder / f"train-00000-of-{rng.choice((999_999, *[2] * 500)):05}"
    tfrecord.write(path, [_at_times_spoilt(rng, _example(rng)) for _ in range(2)])
    content = path.read_bytes()
    if rng.random() < 0.1:
        length = (rng.choice(EDGES) % 2**64).to_bytes(8, "little")
        content = length + tfrecord.checksum(length) + content[12:]
    return _saved(rng, path, content, may_gzip=True)


def _tar_header(rng: Random, name: str, size: int) -> bytes:
    member = tarfile.TarInfo(name)
    member.size = size
    match rng.randrange(30):
        case 0:
            member.name = spoil_text(rng, name)
        case 1 | 2:
            member.type = bytes([rng.choice(b"01257LKSxg")])
            member.size = rng.choice([size, -512, -1024, *EDGES[:-1]])
        case 3 | 4:
            keys = "size path mtime GNU.sparse.size GNU.sparse.map GNU.sparse.realsize comment"
            value = rng.choice((str(rng.choice([-1536, *EDGES])), spoil_text(rng, "0,1")))
            member.pax_headers = {rng.choice(keys.split()): value}
    header = member.tobuf(
        tarfile.PAX_FORMAT if member.pax_headers else tarfile.GNU_FORMAT, "utf-8", "surrogateescape"
    )
    if rng.random() < 0.1:
        block = bytearray(spoil_bytes(rng, header[:512]).ljust(512, b"\0")[:512])
        block[148:156] = b" " * 8
        block[148:155] = b"%06o\0" % sum(block)
        header = bytes(block) + header[512:]
    return header


def tars(rng: Random, folder: Path) -> str:
    content = b""
    for number in range(2):
        values = {"npz": _npz(rng)} if rng.random() < 0.2 else samples.sample(rng)
        for key, value in values.items():
            body = _as_bytes(rng, value)
            content += _tar_header(rng, f"{number}.{key}", len(body))
            content += body + bytes(-len(body) % 512)
    return _saved(rng, folder / "shard.tar", content + bytes(1024), may_gzip=True)


def _pickled(rng: Random) -> bytes:
    values = samples.sample(rng)
    if rng.random() < 0.05:  # A few bytes that stand for a huge or a deep nest.
        key, width = rng.choice(list(values)), rng.choice((1, 2, 9))
        for _ in range(rng.choice((3, 30, 60))):
            values[key] = [values[key]] * width
    whole = rng.choice((values, values, tuple(values.values())))
    content = pickle.dumps(whole, rng.randint(2, 5))
    if rng.random() < 0.5:
        return content
    if rng.random() < 0.5:  # The opcodes lie at both ends, around the data.
        return spoil_bytes(rng, content, 200)
    return content[:-60] + spoil_bytes(rng, content[-60:])


def lmdbs(rng: Random, folder: Path) -> str:
    if rng.random() < 0.2:
        entries = {f"{key}-1": _as_bytes(rng, each) for key, each in samples.sample(rng).items()}
    else:
        entries = {
            f"{at}": rng.choice((_pickled, _pickled, _example, _npz))(rng) for at in range(3)
        }
    harm_pages = rng.random() < 0.4
    if harm_pages:  # Enough keys for a branch page, and little but the tree to hit.
        entries = {f"{at:0200}": bytes(rng.choice((9, 9, 3000))) for at in range(30)}
    path = folder / "data.mdb"
    store = lmdb.open(str(path), subdir=False, lock=False, sync=False)
    with store, store.begin(write=True) as transaction:
        for key, value in entries.items():
            transaction.put(key.encode().replace(b"00", b"\0\0"), value)
    if harm_pages:
        path.write_bytes(spoil_bytes(rng, path.read_bytes()))
    return str(folder)


def _npz(rng: Random) -> bytes:
    method = rng.choice((zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED))
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for key, array in samples.table(rng).items():
            name = spoil_text(rng, key, 300) if rng.random() < 0.05 else key
            member = zipfile.ZipInfo(name.encode(errors="replace").decode() + ".npy")
            archive.writestr(member, samples.npy(rng, array), method)
    content = file.getvalue()
    return content[:-150] + _at_times_spoilt(rng, content[-150:], 0.2)  # The zip's directory.


def npzs(rng: Random, folder: Path) -> str:
    for number in range(2):
        _saved(rng, folder / f"{number}.npz", _npz(rng))
    return str(folder)


def hdf5s(rng: Random, folder: Path) -> str:
    with h5py.File(file := io.BytesIO(), "w") as root:
        group = rng.choice((root, root.create_group("a/b")))
        for key, array in samples.table(rng).items():
            _add_dataset(rng, group, key, array)
        if rng.random() < 0.05:
            for number in range(rng.choice((1, 9))):
                link = rng.choice((root, root["a"], h5py.SoftLink(f"/a/{rng.randrange(9)}")))
                root[f"a/{number}"] = link
    return _saved(rng, folder / "data.h5", _at_times_spoilt(rng, file.getvalue()))


def _add_dataset(rng: Random, group: Any, key: str, array: Any) -> None:
    match rng.randrange(16) if array.ndim and array.size else None:
        case 0 | 1:  # Chunks that were never written take no room.
            shape = [rng.choice((side, 2**16, 2**31, 2**40)) for side in array.shape]
            with suppress(ValueError, OverflowError, RuntimeError, OSError):
                group.create_dataset(key, shape, array.dtype, chunks=(1,) * array.ndim)
        case 2:
            group[key] = rng.choice((h5py.Empty("f4"), array.dtype, "text"))
        case 3:
            rows = group.create_dataset(key, (3,), h5py.vlen_dtype(np.uint8))
            rows[0] = np.frombuffer(samples.picture(), np.uint8)
        case 4 | 5 | 6:
            group.create_dataset(key, data=array, compression=rng.choice(("gzip", "lzf")))
        case _:
            group[key] = array
