"""npz and HDF5. A file or a group holds one sample, rows of them, or a flat list with offsets."""

import math
import os
import shutil
import tempfile
import tokenize
import zipfile
import zlib
from array import array
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote, unquote

import numpy as np
from numpy.typing import NDArray

from feedbench.datasets import fields, images, storage
from feedbench.datasets.errors import DatasetError, cause, shown
from feedbench.datasets.formats import handles
from feedbench.datasets.packed import PackedStrings, Packer
from feedbench.datasets.source import Found, Source

MAX_SAMPLE_BYTES = 2**30
_MAX_GROUP_DEPTH = 8
_OFFSETS = ("offsets", "row_splits", "indptr", "ptr")
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, tokenize.TokenError)

Arrays = Mapping[str, Any]


@dataclass(kw_only=True)
class Tables(Source):
    """Table i is `groups[i]` of file `owners[i]`, and holds samples from `starts[i]` on."""

    paths: PackedStrings
    groups: PackedStrings
    owners: NDArray[np.int64]
    starts: NDArray[np.int64]
    extracted: dict[int, bytes] = field(default_factory=dict)

    def __len__(self) -> int:
        return int(self.starts[-1])

    def _place(self, index: int) -> tuple[int, int, int]:
        table = int(np.searchsorted(self.starts, index, side="right")) - 1
        return int(self.owners[table]), table, index - int(self.starts[table])

    def _arrays(self, file: int, table: int) -> Arrays:
        if self.format == "hdf5":
            return handles.handle(self.paths[file], _Hdf5).arrays(os.fsdecode(self.groups[table]))
        if file in self.extracted:
            return handles.handle(self.extracted[file], _mapped)
        arrays = read_npz(self.paths[file])
        if (count := _count(arrays)) != 1:
            raise ValueError(f"expected one sample, as in the first file, but it holds {count}")
        return arrays

    def read(self, index: int) -> fields.Record:
        file, table, row = self._place(index)
        return fields.canonical(_sample(self._arrays(file, table), row))

    def keys(self, index: int) -> list[str]:
        return list(self._arrays(*self._place(index)[:2]))

    def locate(self, index: int) -> str:
        file, table, row = self._place(index)
        rows = f", row {row}" if self.starts[table + 1] - self.starts[table] > 1 else ""
        return f"{shown(self.paths[file])}{shown(self.groups[table]).rstrip('/')}{rows}"

    def files(self) -> Iterator[bytes]:
        return iter(self.paths)

    def files_read(self) -> Iterator[bytes]:
        yield from self.paths
        yield from (
            bytes(file)
            for each in self.extracted.values()
            for file in Path(os.fsdecode(each)).iterdir()
        )


def scan(found: Found, kind: str) -> Tables:
    paths, groups, owners, starts = Packer(), Packer(), array("q"), array("q", [0])
    extracted: dict[int, bytes] = {}
    damage: list[str] = []
    one_a_file = False
    for file, name in enumerate(found.files[kind]):
        paths.add(path := found.root + name)
        try:
            if kind == "hdf5":
                tables = list(handles.handle(path, _Hdf5).tables())
                if not tables:
                    raise ValueError("no group has an array named images, audio, points or x")
            elif one_a_file:
                tables = [("", 1)]
            else:
                folder = _extract(path, found.scratch)
                tables = [("", _checked_count(_mapped(folder)))]
                one_a_file = _layout(_mapped(folder))[0] == "one"
                extracted |= {} if one_a_file else {file: folder}
        except DatasetError:
            raise
        except (OSError, ValueError, KeyError, RuntimeError, *_ZIP_ERRORS) as error:
            damage.append(f"{shown(path)}: expected samples in {kind}: {cause(error)}")
            continue
        for group, count in tables:
            groups.add(os.fsencode(group))
            owners.append(file)
            starts.append(starts[-1] + count)
    return Tables(
        format=kind,
        paths=paths.packed(),
        groups=groups.packed(),
        owners=np.frombuffer(owners, np.int64),
        starts=np.frombuffer(starts, np.int64),
        extracted=extracted,
        unpacked=bool(extracted),
        damage=damage,
    )


def _layout(arrays: Arrays) -> tuple[str, str]:
    """`one`, `rows` or `ragged`, and the key of the array that says how many samples there are."""
    main = fields.main_field(arrays)
    if not main:
        held = ", ".join(arrays) or "nothing"
        raise ValueError(f"an array named images, audio, points or x is needed; it has {held}")
    if offsets := next((key for key in _OFFSETS if key in arrays), None):
        return "ragged", offsets
    kind, key = main
    shape = arrays[key].shape
    if arrays[key].dtype.kind in "OSV" or not shape:
        return "rows" if shape else "one", key
    label = fields.keys_by_field(tuple(arrays)).get("label")
    if kind != "points" and label and shape[0] > 1 and arrays[label].shape == shape[:1]:
        return "rows", key
    one = {
        "image": len(shape) == 2
        or (len(shape) == 3 and (shape[2] in (1, 3, 4) or shape[0] in (1, 3))),
        "audio": len(shape) == 1 or min(shape) <= 2,
        "points": len(shape) == 2,
    }
    return "one" if one[kind] else "rows", key


def _count(arrays: Arrays) -> int:
    layout, key = _layout(arrays)
    return 1 if layout == "one" else max(0, len(arrays[key]) - (layout == "ragged"))


def _members(arrays: Arrays) -> tuple[str, str, set[str]]:
    """The kind of media, its key, and the keys of all that goes with it."""
    main = fields.main_field(arrays)
    assert main
    return *main, {main[1], *fields.keys_by_field(tuple(arrays)).values()}


def _checked_count(arrays: Arrays) -> int:
    (layout, key), count = _layout(arrays), _count(arrays)
    _, main, names = _members(arrays)
    lengths = {count}
    if layout == "ragged":
        offsets = np.asarray(arrays[key][()])
        lengths.add(total := len(arrays[main]))
        if (
            not count
            or offsets[0] != 0
            or offsets[-1] != total
            or (offsets[1:] < offsets[:-1]).any()
        ):
            raise ValueError(f"{key} must rise from 0 to {total}, the length of {main}")
    for name in names if layout != "one" else ():
        if (
            arrays[name].size > 1
            and len(arrays[name]) not in lengths
            and fields.field_of(name) != "box_classes"
        ):
            raise ValueError(
                f"{name} has {len(arrays[name])} rows, and {main} has {len(arrays[main])}"
            )
    return count


def _sample(arrays: Arrays, row: int) -> dict[str, Any]:
    (layout, key), count = _layout(arrays), _count(arrays)
    span = slice(*map(int, arrays[key][row : row + 2])) if layout == "ragged" else None
    kind, main, names = _members(arrays)
    sample = {}
    for name in names:
        values = arrays[name]
        if span and values.shape[:1] == arrays[main].shape[:1]:
            sample[name] = values[span]
        elif layout != "one" and values.shape[:1] == (count,):
            sample[name] = values[row]
        elif layout == "one" or values.size == 1:
            sample[name] = values[()]
    media = sample.pop(main)
    if kind == "image" and isinstance(media, np.ndarray | np.void) and media.ndim < 2:
        side = math.isqrt(media.size)  # A row is a flattened square, or the bytes of a file.
        is_file = media.tobytes().startswith((images.JPEG_START, images.PNG_START))
        media = (
            media.tobytes()
            if is_file or side**2 != media.size or side < 2
            else media.reshape(side, side)
        )
    return sample | {kind: media}


def read_npz(file: bytes | IO[bytes]) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(os.fsdecode(file) if isinstance(file, bytes) else file) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_SAMPLE_BYTES:
                raise ValueError(f"expected a sample of at most {MAX_SAMPLE_BYTES >> 30} GiB")
            return {
                name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name))
                for name in _wanted(archive.namelist())
            }
    except _ZIP_ERRORS as error:
        raise ValueError(f"expected a whole npz file: {error}") from None


def _wanted(members: list[str]) -> list[str]:
    """Others may be pickles, which are never opened. With none of use, all go in the message."""
    keys = {name: name.removesuffix(".npy") for name in members}
    return [
        name
        for name, key in keys.items()
        if fields.field_of(key) or key.lower() in (*_OFFSETS, *fields.VAGUE)
    ] or members


def _extract(path: bytes, scratch: Path) -> bytes:
    """A row cannot be read from the middle of a zip member, so each becomes a file to map."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    with zipfile.ZipFile(os.fsdecode(path)) as archive:
        needed = sum(member.file_size for member in archive.infolist())
        storage.require_room(scratch, needed, f"unpacking {shown(path)}", "TMPDIR")
        for name in _wanted(archive.namelist()):
            with archive.open(name) as member, (folder / quote(name, safe="")).open("wb") as copy:
                shutil.copyfileobj(member, copy)
    return bytes(folder)


def _mapped(folder: bytes) -> Arrays:
    files = sorted(Path(os.fsdecode(folder)).glob("*.npy"))
    return {unquote(file.stem): np.load(file, mmap_mode="r") for file in files}


class _Hdf5:
    def __init__(self, path: bytes) -> None:
        import h5py

        self._file = h5py.File(path, "r", locking=False)
        self._latest: tuple[str, Arrays] = ("", {})

    def arrays(self, group: str) -> Arrays:
        latest = self._latest  # Opening a dataset costs more than reading a row of it.
        if latest[0] != group:
            members = self._file[group].items()
            latest = group, {name: each for name, each in members if hasattr(each, "shape")}
            self._latest = latest
        return latest[1]

    def tables(self, group: str = "/", depth: int = 0) -> Iterator[tuple[str, int]]:
        inner = [each.name for each in self._file[group].values() if hasattr(each, "keys")]
        if fields.main_field(self.arrays(group)) or not (inner or depth):
            yield group, _checked_count(self.arrays(group))
        elif depth < _MAX_GROUP_DEPTH:
            for name in inner:
                yield from self.tables(name, depth + 1)
