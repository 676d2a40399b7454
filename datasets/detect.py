"""Detect a dataset's format from its content, and index it. Runs in the command or FastLoader."""

import gzip
import importlib
import os
import re
import zlib
from collections import Counter, defaultdict
from pathlib import Path

from feedbench.datasets import fields, listing
from feedbench.datasets.errors import DatasetError, cause, shown
from feedbench.datasets.formats import coco, folders, tfrecord
from feedbench.datasets.packed import Packer
from feedbench.datasets.source import Found, Source

# A kind of file, and the module whose `scan` indexes it. Of equally many files, the first wins.
_FORMATS = {
    "lmdb": "lmdb_store",
    "tfrecord": "tfrecord",
    "tar": "tar",
    "hdf5": "arrays",
    "npz": "arrays",
    "image": "folders",
    "audio": "folders",
    "table": "manifest",
    "json": "coco",
}
_SIGNATURES = {
    "lmdb": rb".{16}\xde\xc0\xef\xbe",
    "tar": rb".{257}ustar",
    "hdf5": rb"\x89HDF\r\n",
    "npz": rb"PK\x03\x04.{26}[^\0]{1,200}?\.npy",
    "image": rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF....WEBP",
    "audio": rb"RIFF....WAVE|fLaC|OggS|ID3",
}
# Such files are not opened, since there may be millions. Their content is checked when it is read.
_TRUSTED_SUFFIXES = {
    **dict.fromkeys(fields.IMAGE_SUFFIXES, "image"),
    **dict.fromkeys(fields.AUDIO_SUFFIXES, "audio"),
    **dict.fromkeys(("csv", "tsv", "jsonl", "ndjson"), "table"),
    "json": "json",
    "npz": "npz",
    **dict.fromkeys(("txt", "xml", "md", "py", "yaml", "yml", "db", "pkl", "mat", "cls"), ""),
}
# A file that is named like one of these and is not one is damaged, rather than stray.
_NAMES = {
    "tfrecord": rb".*(\.(tfrecords?|tfrec|record)|-\d+-of-\d+)(\.gz)?",
    "tar": rb".*\.(tar|tgz|tar\.gz)",
    "hdf5": rb".*\.(h5|hdf5)",
    "lmdb": rb"(.*/)?data\.mdb",
}
_WORTH_A_REMARK = ("lmdb", "tfrecord", "tar", "hdf5", "npz", "table")
_JSON_TABLE = re.compile(rb"\{.*\}[^\S\n]*\n\s*\{")


def open_source(data: str, scratch: Path, wanted: tuple[str, ...] = ()) -> Source:
    """Return an index of `data`. If it holds several kinds of file, the `wanted` fields decide."""
    paths, missing = listing.expand(data)
    found, ignored = _sort_by_kind(data, paths, scratch)
    try:
        source = _scan(found, wanted, ignored)
    except OSError as error:
        raise DatasetError(f"{os.fsdecode(error.filename or data)}: {cause(error)}") from None
    source.origin = os.path.abspath(os.path.expanduser(data))
    source.missing = sorted({*source.missing, *missing})
    if not len(source):
        raise DatasetError(source.damage[0] if source.damage else f"{data} holds no samples")
    return source


def _sort_by_kind(data: str, paths: list[str], scratch: Path) -> tuple[Found, Counter[str]]:
    """Return the files by their kind, and a count of the ignored ones by their suffix."""
    top = os.path.commonpath(paths)
    root = os.fsencode(os.path.join(top if os.path.isdir(top) else os.path.dirname(top), ""))
    alone = not os.path.isdir(top)
    packers: defaultdict[str, Packer] = defaultdict(Packer)
    ignored: Counter[str] = Counter()
    for path in listing.walk(paths):
        suffix = path.rpartition(b"/")[2].rpartition(b".")[2].lower().decode("latin-1")
        kind = _TRUSTED_SUFFIXES.get(suffix)
        if kind is None or alone:
            kind = _kind_by_content(path, alone) or kind
        if not kind and alone and suffix == "txt":
            kind = "table"
        if kind:
            packers[kind].add(path[len(root) :])
        else:
            ignored[os.path.splitext(os.fsdecode(path))[1] or "with no suffix"] += 1
    files = {kind: packer.packed() for kind, packer in packers.items()}
    return Found(data, root, files, scratch), ignored


def _kind_by_content(path: bytes, alone: bool) -> str | None:
    head = _head(path, 2**16 if alone else 512)
    if tfrecord.is_header(head[:12]):
        return "tfrecord"
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return kind
    if alone and (text := head.lstrip(b"\xef\xbb\xbf \t\r\n")).startswith((b"{", b"[")):
        return "table" if _JSON_TABLE.match(text) or text.startswith(b"[") else None
    return next((kind for kind, name in _NAMES.items() if re.fullmatch(name, path.lower())), None)


def _head(path: bytes, size: int) -> bytes:
    if not os.path.isfile(path):
        return b""
    try:
        with open(path, "rb") as file:
            head = file.read(size)
            if head.startswith(b"\x1f\x8b"):
                file.seek(0)
                return gzip.GzipFile(fileobj=file).read(512)
            return head
    except (OSError, EOFError, zlib.error):
        return b""


def _scan(found: Found, wanted: tuple[str, ...], ignored: Counter[str]) -> Source:
    """Index the most numerous kind of file that can hold the `wanted` fields."""
    unwanted = {"image", "audio"} - set(wanted) if wanted else set()
    counts = {kind: len(found.files[kind]) for kind in _FORMATS if kind in found.files}
    counts = {kind: count for kind, count in counts.items() if kind not in unwanted}
    if counts.keys() - {"table", "json"}:  # Beside the data itself, these only describe it.
        counts = {kind: count for kind, count in counts.items() if kind not in ("table", "json")}
    if not counts:
        held = Counter({kind: len(files) for kind, files in found.files.items()}) + ignored
        summary = ", ".join(f"{count:,} {kind}" for kind, count in held.most_common(4))
        media = "".join(f"{kind} files, " for kind in ("image", "audio") if kind not in unwanted)
        raise DatasetError(
            f"{found.data} holds no dataset: expected {media}TFRecord, "
            f"tar, LMDB, npz, HDF5, COCO JSON or a manifest; found {summary or 'no file'}"
        )
    kind = max(counts, key=counts.__getitem__)
    if kind == "image":
        if (not wanted or "boxes" in wanted) and (annotated := coco.in_folder(found)):
            return annotated
        if (not wanted or "mask" in wanted) and (paired := folders.pair_with_masks(found)):
            return paired
    module = importlib.import_module(f"feedbench.datasets.formats.{_FORMATS[kind]}")
    source = module.scan(found, kind)
    if unread := [other for other in _WORTH_A_REMARK if other != kind and other in found.files]:
        path = shown(found.root + found.files[unread[0]][0])
        source.remarks.append(f"Its {kind} files are read. To read {path} instead, name it.")
    return source
