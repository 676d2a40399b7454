"""Index manifests: tables that list audio clips or images, one to a row."""

import math
import os
import re
from array import array
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from feedbench.datasets import fields
from feedbench.datasets.errors import DatasetError, shown
from feedbench.datasets.formats import rows
from feedbench.datasets.formats.file_table import FileTable, find_root, read_text
from feedbench.datasets.formats.rows import Row
from feedbench.datasets.packed import Packer
from feedbench.datasets.source import Found

_SUFFIXES = {*fields.IMAGE_SUFFIXES, *fields.AUDIO_SUFFIXES}
_LIKELY_SUFFIXES = (".wav", ".flac", ".mp3", ".jpg", ".png", ".jpeg")
_MAX_IDS_TRIED = 10_000  # Each costs dozens of looks at the disk.
_PLACEHOLDER = re.compile(r"^(\$\w+|\$?\{\w+\})/")  # SpeechBrain's $data_root.
_MEDIA_FOLDERS = ("", "clips", "wavs", "wav", "audio", "images", "train")


def scan(found: Found, kind: str) -> FileTable:
    table = _Table()
    paths = found.paths(kind)
    for path in paths:
        manifest, content = Path(os.fsdecode(path)), read_text(path)
        try:
            try:
                table.add(manifest, rows.read(content, _media_kind))
            except rows.NoFileColumn:
                table.add(manifest, _rows_of_bare_ids(manifest, content))
        except (ValueError, RecursionError) as error:
            raise DatasetError(f"{shown(path)}: {error}") from None
    return table.finish(tuple(paths))


def _media_kind(cell: str) -> str | None:
    stem, _, suffix = cell.lower().rpartition(".")
    return fields.field_of(suffix) if stem and suffix in _SUFFIXES else None


def _roots(manifest: Path) -> list[str]:
    folders = *_MEDIA_FOLDERS, manifest.stem, f"{manifest.stem}_images"
    roots = (base / folder for base in (*manifest.parents[:2], Path.cwd()) for folder in folders)
    return [str(root) for root in dict.fromkeys(roots) if root.is_dir()]


def _rows_of_bare_ids(manifest: Path, content: str) -> Iterator[tuple[int, Row]]:
    """Yield the rows with their files' suffixes added, which LJSpeech and many Kaggle sets omit."""
    roots = _roots(manifest)
    suffixes: dict[str, str | None] = {"": None}

    def find(cell: str) -> str | None:
        if cell not in suffixes and len(suffixes) <= _MAX_IDS_TRIED:
            found = (end for end in _LIKELY_SUFFIXES if find_root(cell + end, roots))
            suffixes[cell] = next(found, None)
        return suffixes.get(cell)

    column = None
    for line, row in rows.read(content, find):
        with_files = ((key, end) for key, cell in row.items() if (end := find(cell)))
        column = column or next(with_files, None)
        if column and row.get(column[0]):
            row[column[0]] += column[1]
        yield line, row


class _Table:
    def __init__(self) -> None:
        self._columns: dict[str, Packer] = {}
        self._texts = Packer()
        self._labels = array("i")
        self._spans = array("d")
        self._classes: dict[str, int] = {}
        self._damage: list[str] = []

    def add(self, manifest: Path, table: Iterator[tuple[int, Row]]) -> None:
        head = list(islice(table, rows.HEAD_ROWS))
        if not head:
            return
        first = [row for _, row in head]
        media = _media_columns(first)
        if self._columns and media.keys() != self._columns.keys():
            raise ValueError(f"expected {' and '.join(self._columns)} files, as in the others")
        self._columns = self._columns or {field: Packer() for field in media}
        keys = _annotation_columns(first, media)
        roots = {field: _root(manifest, first, key) for field, key in media.items()}
        for line, row in chain(head, table):
            try:
                if rows.FAULT in row:
                    raise ValueError(row[rows.FAULT])
                span = _span(row) if "audio" in media else (0.0, math.inf)
                if blank := [key for key in media.values() if not row.get(key)]:
                    raise ValueError(f"expected a file in the column {blank[0]!r}")
            except ValueError as error:
                self._damage.append(f"{manifest}, line {line}: {error}")
                continue
            for field, key in media.items():
                self._columns[field].add(os.fsencode(os.path.join(roots[field], _clean(row[key]))))
            self._spans.extend(span)
            cells = {field: row.get(key, "") for field, key in keys.items()}
            self._texts.add(cells.get("text", "").encode(errors="replace"))
            self._labels.append(
                self._classes.setdefault(cells.get("label", ""), len(self._classes))
            )

    def finish(self, paths: tuple[bytes, ...]) -> FileTable:
        columns = self._columns or {"audio": Packer()}
        classes, labels = self._numbered_labels()
        return FileTable(
            format="manifest",
            root=b"",
            columns={field: packer.packed() for field, packer in columns.items()},
            described_by=paths,
            labels=labels if classes else None,
            texts=self._texts.packed() if "audio" in columns else None,
            spans=np.frombuffer(self._spans).reshape(-1, 2) if "audio" in columns else None,
            classes=classes or None,
            damage=self._damage,
        )

    def _numbered_labels(self) -> tuple[list[str], NDArray[np.int32]]:
        """Return class names and labels. Numbers are kept, and names sorted, so manifests agree."""
        names = sorted(filter(None, self._classes))
        if all(re.fullmatch(r"-?\d{1,9}(\.0+)?", name) for name in names):
            names.sort(key=float)
            numbers = {name: int(float(name)) for name in names}
        else:
            numbers = {name: number for number, name in enumerate(names)}
        table = np.array([numbers.get(name, fields.NO_LABEL) for name in self._classes], np.int32)
        return names, table[np.frombuffer(self._labels, np.int32)]


def _annotation_columns(first: list[Row], media: dict[str, str]) -> dict[str, str]:
    """Return each field's column. A lone other column, of any name, is the text or the label."""
    files = {key for row in first for key, cell in row.items() if _media_kind(cell)}
    columns = dict.fromkeys(chain.from_iterable(first))
    others = tuple(key for key in columns if key and key != rows.FAULT and key not in files)
    keys = dict(fields.keys_by_field(others))
    only = others[0] if len(others) == 1 else None
    if "annotation_text" in others:
        only = "annotation_text"
    if only and not keys and only not in ("id", "duration", "index"):
        keys["text" if "audio" in media else "label"] = only
    return keys


def _media_columns(first: list[Row]) -> dict[str, str]:
    """Return each kind of media's column: one with a known name, or the first that names files."""
    kinds = {key: kind for row in first for key, cell in row.items() if (kind := _media_kind(cell))}
    if not kinds:
        columns = ", ".join(first[0])
        raise rows.NoFileColumn(f"expected a column of audio or image files; it has {columns}")
    named = [key for key in kinds if fields.field_of(key) in fields.MEDIA]
    main = (named or [key for key in kinds if fields.field_of(key) != "mask"] or [*kinds])[0]
    masks = [key for key in kinds if key != main and fields.field_of(key) in ("mask", "label")]
    return {kinds[main]: main} | ({"mask": masks[0]} if masks and kinds[main] == "image" else {})


def _clean(cell: str) -> str:
    return _PLACEHOLDER.sub("", cell.replace("\\", "/"))


def _root(manifest: Path, first: list[Row], column: str) -> str:
    names, roots = [_clean(row[column]) for row in first if row.get(column)], _roots(manifest)
    if root := next(filter(None, (find_root(name, roots) for name in names)), None):
        return root
    raise ValueError(f"expected {names[0]} and the files after it under one of: {', '.join(roots)}")


def _span(row: Row) -> tuple[float, float]:
    """Return seconds from NeMo's `offset` and `duration`, or `start` and `end`, else the whole."""

    def number(key: str, default: float) -> float:
        cell = row.get(key, "")
        try:
            value = float(cell.replace(",", ".")) if cell else default
        except ValueError:
            value = math.nan
        if not value >= 0:
            raise ValueError(f"expected seconds in the column {key!r}, but found {cell!r}")
        return value

    if "offset" in row:
        return number("offset", 0), number("offset", 0) + number("duration", math.inf)
    return (number("start", 0), number("end", math.inf)) if row.get("end") else (0.0, math.inf)
