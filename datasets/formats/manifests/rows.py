"""Read the rows of a CSV, TSV or JSONL file, whatever its delimiter and any preamble."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from feedbench.datasets import fields

Row = dict[str, str]
NamesFile = Callable[[str], object]

HEAD_ROWS = 50
FAULT = "\0"  # The key under which a malformed row says what is wrong with it.
_DELIMITERS = ",;\t| "
_HEAD_CHARACTERS = 2**16
_NUMBER = re.compile(r"\d+(\.\d+)?")
# wav2letter's .lst: an id, a file, its length and the words.
_ID_FILE_LENGTH_TEXT = re.compile(r"(\S+) +(\S+\.\w{3,4}) +(\d+(?:\.\d+)?) +(.*)")
_NEXT_VALUE = re.compile(r"[^\s\x1a]")
_JSON_START = re.compile(r"(\s*(#|//|```)[^\n]*\n)?\s*(\[|\{(?!\w+\}))")  # But not {data_root}.


class NoFileColumn(ValueError):
    pass


def read(name: str, content: str, names_file: NamesFile) -> Iterator[tuple[int, Row]]:
    """Yield each non-blank row with its line number. Data starts at the first to name a file."""
    if not _NEXT_VALUE.search(content):
        raise ValueError("it is empty")
    if is_json(content):
        return _json_rows(content)
    # In any other file, Kaldi's "utt1 a.wav" is one name with a space in it.
    if name.endswith(".scp"):
        return _delimited_rows(content.replace("\t", " "), " ", names_file)
    return _delimited_rows(content, _DELIMITERS, names_file)


def is_json(content: str) -> bool:
    return bool(_JSON_START.match(content[:_HEAD_CHARACTERS]))


def _json_rows(content: str) -> Iterator[tuple[int, Row]]:
    for line, item in json_objects(content):
        row = {column_name(key): _cell(cell) for key, cell in item.items()}
        for cell in item.values():  # SpeechBrain cuts a clip with {"file", "start", "stop"}.
            if isinstance(cell, dict) and "file" in cell:
                row |= {key: _cell(cell[key]) for key in ("start", "stop") if key in cell}
        yield line, row


def json_objects(content: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the objects of JSON Lines, of an array or of a map from ids, with their lines."""
    decoder, position, line = json.JSONDecoder(), 0, 1
    while match := _NEXT_VALUE.search(content, position):
        line += content.count("\n", position, match.start())
        try:
            value, position = decoder.raw_decode(content, match.start())
        except json.JSONDecodeError as error:
            raise ValueError(f"expected JSON on line {error.lineno}: {error.msg}") from None
        if isinstance(value, dict) and all(isinstance(each, dict) for each in value.values()):
            value = list(value.values())  # Rows by their ids, as SpeechBrain has them.
        for item in value if isinstance(value, list) else [value]:
            if not isinstance(item, dict):
                raise ValueError(f"expected a JSON object on line {line}")
            yield line, item
        line += content.count("\n", match.start(), position)


def _cell(value: object) -> str:
    inner = value.get("path", value.get("file")) if isinstance(value, dict) else value
    return "" if inner is None else str(inner).strip()


@lru_cache(maxsize=256)
def column_name(heading: str) -> str:
    return re.sub(r"[\s-]+", "_", heading.strip().lower())


def _delimited_rows(
    content: str, delimiters: str, names_file: NamesFile
) -> Iterator[tuple[int, Row]]:
    def fit(delimiter: str) -> tuple[int, ...]:
        """Score a delimiter: the right one isolates a file name, and splits the header too."""
        head = _cells(content[:_HEAD_CHARACTERS], delimiter, strict=False)
        rows = [cells for _, cells in islice(head, HEAD_ROWS)]
        for at, cells in enumerate(rows):
            if files := list(filter(names_file, cells)):
                width = len(rows[max(0, at - 1)])
                return 1, delimiter != " ", width, -min(map(len, files))
        return (0,)

    rows = _cells(content, max(delimiters, key=fit), strict=True)
    header: list[str] = []
    for line, cells in islice(rows, HEAD_ROWS):
        if any(map(names_file, cells)):
            names = header if len(header) > 1 or len(cells) == 1 else []
            yield from _named(chain([(line, cells)], rows), names or _unnamed(cells, names_file))
            return
        # The last row before the data, unless it is a row of units under the real one.
        header = max([*map(column_name, cells)], header, key=_known_names)
    raise NoFileColumn(f"expected a column of audio or image files in its first {HEAD_ROWS} rows")


def _known_names(names: list[str]) -> int:
    return sum(map(bool, map(fields.field_of, names)))


def _named(rows: Iterator[tuple[int, list[str]]], names: list[str]) -> Iterator[tuple[int, Row]]:
    for line, cells in rows:
        if any(cells[len(names) :]):
            fault = f"expected {len(names)} cells, but found {len(cells)}; is a quote missing?"
            yield line, dict(zip(names, cells, strict=False)) | {FAULT: fault}
        # Joined files repeat their header.
        elif len(cells[0]) != len(names[0]) or [*map(column_name, cells)] != names:
            yield line, dict(zip(names, cells, strict=False))


def _unnamed(cells: list[str], names_file: NamesFile) -> list[str]:
    """Name columns that have no header. The text follows the file, and any speaker."""
    names = [str(column) for column in range(len(cells))]
    rest = range(1 + max(at for at, cell in enumerate(cells) if names_file(cell)), len(cells))
    if words := [at for at in rest if not _NUMBER.fullmatch(cells[at])]:
        sentences = [at for at in words if " " in cells[at]]
        # Chinese has no spaces, but is longer in bytes than a speaker's name.
        longest = max(words, key=lambda at: len(cells[at].encode(errors="replace")))
        names[sentences[0] if sentences else longest] = "annotation_text"
    elif rest:
        names[rest[0]] = "annotation_text"
    elif len(cells) == 3 and all(map(_NUMBER.fullmatch, cells[:2])):
        names[1] = "label"  # MXNet's .lst: an index, a label and a file.
    return names


def _cells(content: str, delimiter: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    lines = io.StringIO(content, newline=None)
    if delimiter in ",;":
        rows = _csv_cells(lines, delimiter, strict)
    else:  # Transcripts in these hold bare quotes, so a row is always one line.
        split = (_split(line.rstrip("\n"), delimiter) for line in lines)
        rows = enumerate(([*map(_unquoted, cells)] for cells in split), 1)
    stripped = ((line, [cell.strip(" \t\n\x1a\xa0") for cell in cells]) for line, cells in rows)
    return ((line, cells) for line, cells in stripped if any(cells) and cells[0][:2] != "# ")


def _split(line: str, delimiter: str) -> list[str]:
    if delimiter != " ":
        return line.split(delimiter)
    match = _ID_FILE_LENGTH_TEXT.fullmatch(line)
    return [*match.groups()] if match else line.split(" ", 1)


def _csv_cells(lines: io.StringIO, delimiter: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise ValueError(f"expected quotes to pair up from line {line} on: {error}") from None


def _unquoted(cell: str) -> str:
    inside = cell[1:-1]
    is_quoted = len(cell) > 1 and cell[0] == cell[-1] == '"' and '"' not in inside.replace('""', "")
    return inside.replace('""', '"') if is_quoted else cell
