"""Decode or copy a dataset once, into one file. The command or FastLoader writes it."""

import hashlib
import json
import math
import shutil
from collections.abc import Callable
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from feedbench.datasets import cache, fields, storage
from feedbench.datasets.codecs import images
from feedbench.datasets.fields import Record
from feedbench.datasets.index import survey
from feedbench.datasets.source import Dataset
from feedbench.datasets.stores import files
from feedbench.datasets.threads import in_threads
from feedbench.pipelines.catalog import WORKLOADS
from feedbench.pipelines.workloads.base import Decoded, Workload
from feedbench.system.logs import tolerate

_FORMAT = 1
_ORIGIN = ".origin"
_MAX_RANK = 4
_ALIGNMENT = 64
_SAMPLES_TRIED = 32


class DecodedCache:
    """The mapped file. `table[sample, array]` is an offset in `data`, then a zero-padded shape."""

    def __init__(self, folder: Path) -> None:
        self._table = np.asarray(np.load(folder / "table.npy", mmap_mode="r"))
        self._data = np.asarray(np.memmap(folder / "data", mode="r"))
        kinds = json.loads((folder / "arrays.json").read_text())
        self._kinds = [(np.dtype(dtype), rank) for dtype, rank in kinds]

    def __getitem__(self, sample: int) -> Decoded:
        places = self._table[sample % len(self._table)].tolist()
        return tuple(
            np.ndarray(place[1 : 1 + rank], dtype, self._data, place[0])
            for place, (dtype, rank) in zip(places, self._kinds, strict=True)
        )

    def as_record(self, sample: int) -> Record:
        """Return a sample of what `ensure_copy` wrote."""
        image, label = self[sample]
        return {"image": image.tobytes(), "label": int(label)}


class _Content(NamedTuple):
    """What a cache holds of each record. `settings` and `files` are what that depends on."""

    folder: str
    name: str
    version: int
    settings: dict[str, Any]
    files: list[bytes]
    arrays_of: Callable[[Record], Decoded]
    purpose: str


def ensure(
    dataset: Dataset, workload: Workload, on_build: Callable[[], None] = lambda: None
) -> Path:
    """Return the cache's folder, building it if need be and removing any for older files."""
    version, settings = WORKLOADS[workload.name].version, workload.decoding_settings()
    what = workload.name, version, settings, workload.files(), workload.decode
    return _ensure(dataset, _Content("decoded", *what, "the decoded cache"), on_build)


def ensure_copy(dataset: Dataset) -> Path:
    """Return the folder of a copy of the encoded images, which can be read in any order."""

    def stored(record: Record) -> Decoded:
        image = np.frombuffer(images.as_bytes(record["image"]), np.uint8)
        return image, np.array(fields.label_of(record))

    purpose = "the data is stored in order of class, and a copy that can be shuffled"
    return _ensure(dataset, _Content("copied", "images", 1, {}, [], stored, purpose), lambda: None)


def _ensure(dataset: Dataset, content: _Content, on_build: Callable[[], None]) -> Path:
    family, state = _key(dataset, content)

    def build(folder: Path) -> None:
        on_build()
        # Subsets of the same files share a version, so that they do not evict each other.
        source = dataset.source
        origin = repr((source.origin, content.name, content.settings))
        if source.split and source.split.others:  # Nor may splits evict each other.
            origin += source.split.name
        version = "-".join(_key(Dataset(source), content))
        for other in filter(Path.is_dir, folder.parent.iterdir()):
            is_older = other.name.startswith(family) and state not in other.name
            with tolerate(OSError, ValueError):  # Some caches have no such file.
                its_origin, its_version = json.loads((other / _ORIGIN).read_text())
                is_older |= its_origin == origin and its_version != version
            if is_older:
                shutil.rmtree(other, ignore_errors=True)  # Whoever has it mapped keeps it.
        _write(dataset, content, folder)
        (folder / _ORIGIN).write_text(json.dumps([origin, version]))

    return cache.generated(f"{content.folder}/{family}-{state}", build)


def _key(dataset: Dataset, content: _Content) -> tuple[str, str]:
    """Return a digest of which samples these are, and one of their files' sizes and times."""
    what = _FORMAT, content.name, content.version, content.settings
    family = hashlib.sha256(repr(what).encode())
    family.update(b"" if dataset.rows is None else dataset.rows.tobytes())
    source = dataset.source
    family.update(repr(source.classes).encode())
    if source.chosen or source.mask_coding:
        family.update(repr((source.chosen, source.mask_coding)).encode())
    family.update("".join(source.decoding_marks()).encode())
    for path in source.files():
        family.update(path + b"\0")
    state = hashlib.sha256()
    for each in files.stats(chain(source.files(), content.files)):
        state.update(each.version.encode() + b"\0")
    return family.hexdigest()[:20], state.hexdigest()[:20]


def _write(dataset: Dataset, content: _Content, folder: Path) -> None:
    decode = partial(dataset.apply, content.arrays_of)

    def require_room(needed: float) -> None:
        storage.require_room(folder, needed, content.purpose, "FEEDBENCH_CACHE")

    tried = range(0, len(dataset), math.ceil(len(dataset) / _SAMPLES_TRIED))
    sizes = [sum(array.nbytes for array in each) for each in in_threads(decode, tried)]
    require_room(sum(sizes) / len(sizes) * len(dataset))
    kinds = [(array.dtype.str, array.ndim) for array in decode(0)]
    table = np.zeros((len(dataset), len(kinds), 1 + _MAX_RANK), np.int64)
    with (folder / "data").open("wb") as data:
        read = partial(survey.in_order(dataset).apply, content.arrays_of)
        samples = in_threads(read, range(len(dataset)))
        for places, decoded in zip(table, samples, strict=True):
            require_room(sum(array.nbytes for array in decoded))  # The estimate may be low.
            for place, array in zip(places, decoded, strict=True):
                place[: 1 + array.ndim] = data.tell(), *array.shape
                data.write(array.tobytes() + bytes(-array.nbytes % _ALIGNMENT))
    np.save(folder / "table.npy", table)
    (folder / "arrays.json").write_text(json.dumps(kinds))
