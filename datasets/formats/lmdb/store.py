"""Index an LMDB with a sample under each key, or fields under keys such as `image-0001`."""

import io
import os
import re
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import lmdb
import numpy as np
from numpy.typing import NDArray

from feedbench.datasets import fields
from feedbench.datasets.codecs import images
from feedbench.datasets.errors import DatasetError, shown
from feedbench.datasets.formats import example, handles
from feedbench.datasets.formats.dense import npz
from feedbench.datasets.formats.lmdb import pages, plain_pickle
from feedbench.datasets.index.found import Found
from feedbench.datasets.packed import PackedStrings, Packer
from feedbench.datasets.source import Source

_BOOKKEEPING = re.compile(rb"__\w+__|num[-_]samples|length|len|keys|meta(data)?")
_FIELD_FIRST = re.compile(rb"([A-Za-z]+)[-_/:](.+)", re.DOTALL)
_FIELD_LAST = re.compile(rb"(.+)[-_/:.]([A-Za-z]+)", re.DOTALL)
_AUDIO = re.compile(rb"RIFF....WAVE|fLaC|OggS|ID3", re.DOTALL)
_LEAST_RATE = 4000


@dataclass(kw_only=True)
class Store(Source):
    """An LMDB's index. `names` are keys, or ids between the prefixes and suffixes in `parts`."""

    paths: list[bytes]
    names: PackedStrings
    owners: NDArray[np.int32]
    parts: dict[str, tuple[bytes, bytes]]

    def __len__(self) -> int:
        return len(self.names)

    def _raw(self, index: int) -> dict[str, Any]:
        name = self.names[index]
        try:
            with handles.handle(self.paths[self.owners[index]], _open).begin() as transaction:
                if not self.parts:
                    if (value := transaction.get(name)) is None:
                        raise lmdb.Error("the key is listed, but cannot be found")
                    return _unpack(value, self.chosen)
                keys = {part: before + name + after for part, (before, after) in self.parts.items()}
                values = {part: transaction.get(key) for part, key in keys.items()}
        except lmdb.Error as error:
            raise ValueError(f"expected a whole LMDB: {error}") from None
        return {part: value for part, value in values.items() if value is not None}

    def read(self, index: int) -> fields.Record:
        return self.record(self._raw(index))

    def keys(self, index: int) -> list[str]:
        return list(self._raw(index))

    def locate(self, index: int) -> str:
        return f"{shown(self.paths[self.owners[index]])}, key {shown(self.names[index])}"

    def files(self) -> Iterator[bytes]:
        return iter(self.paths)


def scan(found: Found, kind: str) -> Store:
    paths = found.paths(kind)
    whole, ids = Packer(), Packer()
    whole_owners, id_owners = array("i"), array("i")
    parts: dict[str, tuple[bytes, bytes]] = {}
    main, chosen = None, {key: name for name, key in found.hints.keys.items()}

    def field_of(part: str) -> str | None:
        return chosen.get(part) or fields.field_of(part)

    for owner, path in enumerate(paths):
        for key in found.counting(_keys(path)):
            whole.add(key)
            whole_owners.append(owner)
            if split := _split(key, field_of):
                part, before, name, after = split
                parts.setdefault(part, (before, after))
                main = main or (part if field_of(part) in fields.MEDIA else None)
                if part == main:
                    ids.add(name)
                    id_owners.append(owner)
    grouped = main is not None and len({field_of(part) for part in parts}) > 1
    return Store(
        format="lmdb",
        paths=paths,
        names=(ids if grouped else whole).packed(),
        owners=np.frombuffer(id_owners if grouped else whole_owners, np.int32),
        parts=parts if grouped else {},
    )


def _open(path: bytes) -> Any:
    return lmdb.open(os.fsdecode(path), subdir=False, readonly=True, lock=False, readahead=False)


def _keys(path: bytes) -> Iterator[bytes]:
    try:
        is_checked = pages.check(path)
        store = handles.handle(path, _open)
        used = (store.info()["last_pgno"] + 1) * store.stat()["psize"]
        if not is_checked and os.path.getsize(path) < used:
            raise lmdb.Error("it is truncated")
        with store.begin() as transaction:
            keys = transaction.cursor().iternext(values=False)
            yield from (key for key in keys if not _BOOKKEEPING.fullmatch(key))
    except (lmdb.Error, ValueError) as error:
        raise DatasetError(f"{shown(path)}: expected a whole LMDB: {error}") from None


def _split(
    key: bytes, field_of: Callable[[str], str | None]
) -> tuple[str, bytes, bytes, bytes] | None:
    """Return the field that a key names, and the key's prefix, id and suffix."""
    if (match := _FIELD_FIRST.fullmatch(key)) and field_of(match[1].decode()):
        return match[1].decode(), key[: match.start(2)], match[2], b""
    if (match := _FIELD_LAST.fullmatch(key)) and field_of(match[2].decode()):
        return match[2].decode(), b"", match[1], key[match.end(1) :]
    return None


def _unpack(value: bytes, chosen: dict[str, str]) -> dict[str, Any]:
    if value.startswith(b"PK"):
        return npz.read(io.BytesIO(value), chosen)
    if value.startswith(b"\n"):
        return example.parse(value)
    if not value.startswith(b"\x80"):
        return _name_by_content(value)
    loaded = plain_pickle.load(value)
    if isinstance(loaded, dict):
        return {str(key): each for key, each in loaded.items()}
    media, *rest = loaded if isinstance(loaded, tuple | list) else [loaded]
    return _name_by_type(_name_by_content(media), rest)


def _name_by_type(raw: dict[str, Any], rest: list[Any]) -> dict[str, Any]:
    """Add a pickled tuple's other items to `raw`, guessing each one's field from its type."""
    for value in rest:
        if isinstance(value, np.ndarray) and value.ndim == 2:
            field = "features" if (fields.main_field(raw) or "?")[0] == "points" else "mask"
        elif "audio" in raw and isinstance(value, int) and value >= _LEAST_RATE:
            field = "rate"
        else:
            field = "text" if "audio" in raw and isinstance(value, str | bytes) else "label"
        raw.setdefault(field, value)
    return raw


def _name_by_content(value: Any) -> dict[str, Any]:
    if not isinstance(value, bytes | np.ndarray):
        raise ValueError(f"expected an image, audio or an array, but found {type(value).__name__}")
    if (array := images.as_array(value)) is not None:
        return {"audio" if array.ndim == 1 else "x": array}
    return {"audio" if _AUDIO.match(bytes(value[:12])) else "image": value}
