"""Sort the files that `--data` names by their kind, from their content or their suffix."""

import gzip
import os
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from feedbench.datasets import fields
from feedbench.datasets.formats import tfrecord
from feedbench.datasets.index.listing import Listing
from feedbench.datasets.packed import PackedStrings, Packer
from feedbench.datasets.stores import files

_SIGNATURES = {
    "lmdb": rb".{16}\xde\xc0\xef\xbe",
    "tar": rb".{257}ustar",
    "hdf5": rb"\x89HDF\r\n",
    "npz": rb"PK\x03\x04.{26}[^\0]{1,200}?\.npy",
    "parquet": rb"PAR1",
    "arrow": rb"ARROW1\0\0",
    "image": rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF....WEBP",
    "audio": rb"RIFF....WAVE|fLaC|OggS|ID3",
}
# Such files are not opened, since there may be millions. Their content is checked when it is read.
_TRUSTED_SUFFIXES = {
    **dict.fromkeys(fields.IMAGE_SUFFIXES, "image"),
    **dict.fromkeys(fields.AUDIO_SUFFIXES, "audio"),
    **dict.fromkeys(fields.VIDEO_SUFFIXES, "video"),
    **dict.fromkeys(("csv", "tsv", "jsonl", "ndjson", "list", "lst", "scp"), "table"),
    **{suffix: suffix for suffix in ("json", "npz", "parquet", "arrow", "xml", "txt", "yaml")},
    "feather": "arrow",
    "yml": "yaml",
    **dict.fromkeys(("md", "py", "db", "pkl", "mat", "cls", *fields.UNREAD_SUFFIXES), ""),
}
# A file that is named like one of these and is not one is damaged, rather than stray.
_NAMES = {
    "tfrecord": rb".*(\.(tfrecords?|tfrec|record)|-\d+-of-\d+)(\.gz)?",
    "tar": rb".*\.(tar|tgz|tar\.gz)",
    "hdf5": rb".*\.(h5|hdf5)",
    "lmdb": rb"(.*/)?data\.mdb",
    "table": rb".*\.(jsonl?|ndjson)\.gz",
    "tokens": rb".*\.(bin|npy)",
}
_JSON_TABLE = re.compile(rb"\{.*\}[^\S\n]*\n\s*\{")


class Sorted(NamedTuple):
    """The files of each kind, and a count and an example of each ignored suffix."""

    files: dict[str, PackedStrings]
    ignored: Counter[str]
    examples: dict[str, bytes]


def sort(listing: Listing, paths: Iterable[bytes]) -> Sorted:
    packers: defaultdict[str, Packer] = defaultdict(Packer)
    ignored, examples = Counter[str](), dict[str, bytes]()
    alike: dict[bytes, str | None] = {}  # In a store, one file of each name pattern is opened.
    is_remote = files.is_url(listing.root)
    for path in paths:
        name = path.rpartition(b"/")[2]
        kind = _TRUSTED_SUFFIXES.get(name.rpartition(b".")[2].lower().decode("latin-1"))
        if kind is None or listing.alone:
            if is_remote:
                pattern = os.path.splitext(name)[1] or re.sub(rb"\d", b"", name)
                if pattern not in alike:
                    alike[pattern] = _kind_by_content(path, listing.alone)
            by_content = alike[pattern] if is_remote else _kind_by_content(path, listing.alone)
            kind = by_content or kind or _kind_by_name(path)
        if kind == "txt" and listing.alone:
            kind = "table"
        if kind:
            packers[kind].add(path[len(listing.root) :])
        else:
            suffix = os.path.splitext(os.fsdecode(path))[1].lower() or "with no suffix"
            ignored[suffix] += 1
            examples.setdefault(suffix, path)
    return Sorted({kind: packer.packed() for kind, packer in packers.items()}, ignored, examples)


def _kind_by_content(path: bytes, alone: bool) -> str | None:
    head = first_bytes(path, 2**16 if alone else 512)
    if tfrecord.is_header(head[:12]):
        return "tfrecord"
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return kind
    text = head.lstrip(b"\xef\xbb\xbf \t\r\n") if alone and _kind_by_name(path) != "tokens" else b""
    return "table" if _JSON_TABLE.match(text) or text.startswith(b"[") else None


def _kind_by_name(path: bytes) -> str | None:
    return next((kind for kind, name in _NAMES.items() if re.fullmatch(name, path.lower())), None)


def first_bytes(path: bytes, size: int) -> bytes:
    """Return a file's start, decompressed if it is gzip, or nothing if it cannot be read."""
    if not files.is_file(path):
        return b""
    try:
        with files.opened(path, ahead=2**17) as file:
            head = file.read(size)
            if head.startswith(b"\x1f\x8b"):
                file.seek(0)
                return gzip.GzipFile(fileobj=file).read1(size)
            return head
    except (OSError, EOFError, zlib.error):
        return b""
