"""Read the arrays of an npz file whole, or unpack them to be mapped."""

import lzma
import os
import shutil
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote, unquote

from feedbench.datasets import fields, storage
from feedbench.datasets.codecs import npy
from feedbench.datasets.errors import check_size, shown
from feedbench.datasets.formats.dense.layouts import OFFSETS, Arrays

_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, struct.error, EOFError, RuntimeError)


def read(file: bytes | IO[bytes], chosen: Mapping[str, str]) -> dict[str, Any]:
    with _opened(file) as archive:
        check_size(_unpacked_size(archive), "a sample")
        arrays = {}
        for name in _wanted(archive.namelist(), chosen):
            content = archive.open(name).read(archive.getinfo(name).file_size)
            arrays[name.removesuffix(".npy")] = npy.from_bytes(content)
        return arrays


def extract(path: bytes, scratch: Path, chosen: Mapping[str, str]) -> bytes:
    """Unpack the arrays and return their folder: a row cannot be read from inside a zip member."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    with _opened(path) as archive:
        storage.require_room(scratch, _unpacked_size(archive), f"unpacking {shown(path)}", "TMPDIR")
        for name in _wanted(archive.namelist(), chosen):
            with archive.open(name) as member, (folder / quote(name, safe="")).open("wb") as copy:
                shutil.copyfileobj(member, copy)
    return bytes(folder)


def mapped(folder: bytes) -> Arrays:
    files = sorted(Path(os.fsdecode(folder)).glob("*.npy"))
    return {unquote(file.stem): npy.mapped(file) for file in files}


@contextmanager
def _opened(file: bytes | IO[bytes]) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(os.fsdecode(file) if isinstance(file, bytes) else file) as archive:
            yield archive
    except _ZIP_ERRORS as error:
        raise ValueError(f"expected a whole npz file: {error}") from None


def _unpacked_size(archive: zipfile.ZipFile) -> int:
    return sum(member.file_size for member in archive.infolist())


def _wanted(members: list[str], chosen: Mapping[str, str]) -> list[str]:
    """Skip unknown members, which may be pickles. If none is known, an error will list them all."""
    keys = {name: name.removesuffix(".npy") for name in members}
    others = *OFFSETS, *fields.VAGUE, *map(str.lower, chosen.values())
    wanted = [name for name, key in keys.items() if fields.field_of(key) or key.lower() in others]
    return wanted or members
