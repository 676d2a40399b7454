"""CSV, TSV and JSONL files that list audio clips or images, one to a row."""

import csv
import io
import json
import math
import os
import re
from array import array
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from feedbench.datasets import fields
from feedbench.datasets.errors import DatasetError, shown
from feedbench.datasets.formats import text
from feedbench.datasets.formats.file_table import FileTable
from feedbench.datasets.packed import Packer
from feedbench.datasets.source import Found

Row = dict[str, str]

_DELIMITERS = ",;\t|"
_HEAD_ROWS = 50
_PLACEHOLDER = re.compile(r"^(\$\w+|\$?\{\w+\})/")  # SpeechBrain's $data_root.
_MEDIA_FOLDERS = ("", "clips", "wavs", "wav", "audio", "images")


def scan(found: Found, kind: str) -> FileTable:
    table = _Table()
    paths = found.paths(kind)
    for path in paths:
        try:
            table.add(Path(os.fsdecode(path)), _rows(text.read_text(path)))
        except DatasetError:
            raise
        except (ValueError, csv.Error, RecursionError) as error:
            raise DatasetError(f"{shown(path)}: {error}") from None
    return table.finish(tuple(paths))


def _media_kind(cell: str) -> str | None:
    stem, _, suffix = cell.lower().rpartition(".")
    return fields.field_of(suffix) if stem and suffix in _SUFFIXES else None


_SUFFIXES = {*fields.IMAGE_SUFFIXES, *fields.AUDIO_SUFFIXES}


def _rows(content: str) -> Iterator[tuple[int, Row]]:
    """Each row that is not blank, with its line number."""
    start = content.lstrip()[:1]
    if start not in ("{", "["):
        yield from _delimited_rows(content)
        return
    decoder, position, line = json.JSONDecoder(), 0, 1
    while match := re.compile(r"[^\s\x1a]").search(content, position):
        line += content.count("\n", position, match.start())
        try:
            value, position = decoder.raw_decode(content, match.start())
        except json.JSONDecodeError as error:
            raise ValueError(f"expected JSON on line {error.lineno}: {error.msg}") from None
        for item in value if isinstance(value, list) else [value]:
            if not isinstance(item, dict):
                raise ValueError(f"expected a JSON object on line {line}")
            yield line, {_name(key): _cell(cell) for key, cell in item.items()}
        line += content.count("\n", match.start(), position)


def _cell(value: object) -> str:
    inner = value.get("path") if isinstance(value, dict) else value
    return "" if inner is None else str(inner).strip()


def _name(heading: str) -> str:
    return re.sub(r"[\s-]+", "_", heading.strip().lower())


def _delimited_rows(content: str) -> Iterator[tuple[int, Row]]:
    def parsed(delimiter: str, source: str) -> Iterator[tuple[int, list[str]]]:
        # Transcripts in TSV and pipe files hold bare quotes, so there a row is always one line.
        lines = io.StringIO(source, newline=None)
        rows: Iterator[tuple[int, list[str]]]
        if delimiter in ",;":
            reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
            rows = ((reader.line_num, cells) for cells in reader)
        else:
            rows = enumerate((_split(line, delimiter) for line in lines), 1)
        stripped = ((line, [cell.strip(" \t\n\x1a\xa0") for cell in cells]) for line, cells in rows)
        return ((line, cells) for line, cells in stripped if any(cells) and cells[0][:2] != "# ")

    def fit(delimiter: str) -> tuple[bool, int, int]:
        """Rows that name a file are as wide as their header, and as wide as can be."""
        rows = [cells for _, cells in islice(parsed(delimiter, content[: 2**16]), _HEAD_ROWS)]
        first = next((at for at, cells in enumerate(rows) if any(map(_media_kind, cells))), None)
        if first is None:
            return False, 0, 0
        return (
            True,
            len(rows[max(0, first - 1)]),
            -min(len(c) for c in rows[first] if _media_kind(c)),
        )

    delimiter = max(_DELIMITERS, key=fit)
    rows = parsed(delimiter, content)
    header: list[str] = []
    for line, cells in islice(rows, _HEAD_ROWS):
        if any(map(_media_kind, cells)):
            names = header or _unnamed_columns(cells)
            for number, row in chain([(line, cells)], rows):
                if [*map(_name, row)] != header:  # Joined files repeat their header.
                    yield number, dict(zip(names, row, strict=False))
            return
        header = [*map(_name, cells)]
    raise ValueError(f"expected a column of audio or image files in its first {_HEAD_ROWS} rows")


def _split(line: str, delimiter: str) -> list[str]:
    cells = line.rstrip("\n").split(delimiter)
    return [c[1:-1].replace('""', '"') if len(c) > 1 and c[0] == c[-1] == '"' else c for c in cells]


def _unnamed_columns(cells: list[str]) -> list[str]:
    """With no header, the last column is a clip's text or an image's label."""
    names = [str(column) for column in range(len(cells))]
    if not _media_kind(cells[-1]):
        names[-1] = "text" if "audio" in map(_media_kind, cells) else "label"
    return names


class _Table:
    def __init__(self) -> None:
        self._columns: dict[str, Packer] = {}
        self._texts = Packer()
        self._labels = array("i")
        self._spans = array("d")
        self._classes: dict[str, int] = {}
        self._damage: list[str] = []

    def add(self, path: Path, rows: Iterator[tuple[int, Row]]) -> None:
        head = list(islice(rows, _HEAD_ROWS))
        if not head:
            return
        media = _media_columns([row for _, row in head])
        if self._columns and media.keys() != self._columns.keys():
            raise ValueError(f"expected {' and '.join(self._columns)} files, as in the others")
        self._columns = self._columns or {field: Packer() for field in media}
        keys = fields.keys_by_field(tuple({key: None for _, row in head for key in row}))
        roots = {
            field: _root(path, [row.get(key, "") for _, row in head])
            for field, key in media.items()
        }
        for line, row in chain(head, rows):
            try:
                span = _span(row) if "audio" in media else (0.0, math.inf)
                if blank := [key for key in media.values() if not row.get(key)]:
                    raise ValueError(f"expected a file in the column {blank[0]!r}")
            except ValueError as error:
                self._damage.append(f"{path}, line {line}: {error}")
                continue
            for field, key in media.items():
                self._columns[field].add(os.fsencode(os.path.join(roots[field], _clean(row[key]))))
            self._spans.extend(span)
            self._texts.add(row.get(keys.get("text", "text"), "").encode(errors="replace"))
            label = row.get(keys.get("label", "label"), "")
            label = "" if _media_kind(label) else label  # A `target` column may name files.
            self._labels.append(self._classes.setdefault(label, len(self._classes)))

    def finish(self, paths: tuple[bytes, ...]) -> FileTable:
        is_audio = "audio" in self._columns
        return FileTable(
            format="manifest",
            root=b"",
            columns={
                field: packer.packed()
                for field, packer in (self._columns or {"audio": Packer()}).items()
            },
            described_by=paths,
            labels=np.frombuffer(self._labels, np.int32) if any(self._classes) else None,
            texts=self._texts.packed() if is_audio else None,
            spans=np.frombuffer(self._spans).reshape(-1, 2) if is_audio else None,
            classes=list(self._classes) if any(self._classes) else None,
            damage=self._damage,
        )


def _media_columns(rows: list[Row]) -> dict[str, str]:
    """A column with a known name wins; otherwise the first one that names files does."""
    kinds = {key: kind for row in rows for key, cell in row.items() if (kind := _media_kind(cell))}
    if not kinds:
        raise ValueError(f"expected a column of audio or image files; it has {', '.join(rows[0])}")
    named = [key for key in kinds if fields.field_of(key) in fields.MEDIA]
    main = (named or [key for key in kinds if fields.field_of(key) != "mask"] or [*kinds])[0]
    masks = [key for key in kinds if key != main and fields.field_of(key) in ("mask", "label")]
    return {kinds[main]: main} | ({"mask": masks[0]} if masks and kinds[main] == "image" else {})


def _clean(cell: str) -> str:
    return _PLACEHOLDER.sub("", cell.replace("\\", "/"))


def _root(manifest: Path, cells: list[str]) -> str:
    bases = [*manifest.parents[:2], Path.cwd()]
    roots = [str(base / folder) for base in bases for folder in _MEDIA_FOLDERS]
    found = (text.find_root(_clean(cell), roots) for cell in cells if cell)
    return next(filter(None, found), roots[0])


def _span(row: Row) -> tuple[float, float]:
    """NeMo's `offset` and `duration`, or `start` and `end`, in seconds. Else the whole file."""

    def number(key: str, default: float) -> float:
        cell = row.get(key, "")
        try:
            value = float(cell.replace(",", ".")) if cell else default
        except ValueError:
            value = math.nan
        if not value >= 0:
            raise ValueError(f"expected seconds in the column {key!r}, but found {cell!r}")
        return value

    if row.get("offset"):
        return number("offset", 0), number("offset", 0) + number("duration", math.inf)
    return (number("start", 0), number("end", math.inf)) if row.get("end") else (0.0, math.inf)
