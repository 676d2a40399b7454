"""Read a manifest or an annotation file, as any editor or spreadsheet saves it."""

import json
import os

from feedbench.datasets.errors import DatasetError, shown

MAX_TEXT_BYTES = 2**31


def read_text(path: bytes) -> str:
    if os.path.getsize(path) > MAX_TEXT_BYTES:
        raise DatasetError(f"{shown(path)} is larger than {MAX_TEXT_BYTES >> 30} GiB")
    with open(path, "rb") as file:
        content = file.read()
    try:
        # Bytes that are not UTF-8 are kept as they are, which is what a path needs.
        return content.decode(json.detect_encoding(content), "surrogateescape")
    except UnicodeDecodeError as error:
        raise DatasetError(f"{shown(path)}: expected text, but found {error.reason}") from None


def find_root(name: str, candidates: list[str]) -> str | None:
    """The first of `candidates` that holds the file `name`."""
    return next((root for root in candidates if os.path.isfile(os.path.join(root, name))), None)
